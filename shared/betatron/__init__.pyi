# What __init__.py imports on first use, for editors and type checkers.
from betatron.client import AccessError as AccessError
from betatron.client import Client as Client
from betatron.client import JobFailedError as JobFailedError
from betatron.client import UnavailableError as UnavailableError
from betatron.errors import BetatronError as BetatronError
from betatron.errors import ConflictError as ConflictError
from betatron.errors import InputError as InputError
from betatron.errors import NotFoundError as NotFoundError
from betatron.optics.changes.compare import find_changes as find_changes
from betatron.optics.kick_optics import analyse_kicks as analyse_kicks
from betatron.optics.lattice.ring import Ring as Ring
from betatron.optics.magnet_errors import find_magnet_errors as find_magnet_errors
from betatron.optics.observations.measurement import Measurement as Measurement
from betatron.optics.simulation.many_machines import twiss_many as twiss_many
from betatron.results import Result as Result
from betatron.results import run as run
from betatron.tune.estimate import estimate_tune as estimate_tune
from betatron.tune.live import LiveTracker as LiveTracker

__version__: str
