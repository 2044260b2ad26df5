"""betatron: what is the tune, and which magnets are wrong?

>>> import betatron
>>> betatron.estimate_tune("turns.npy", window=(0.26, 0.30)).table  # doctest: +SKIP
"""

from importlib import import_module
from pkgutil import extend_path
from typing import Any

# In a checkout, the services are a second folder of this package.
__path__ = extend_path(__path__, __name__)

__version__ = "0.3.0"

# Imported on first use, so that `betatron --help` and the API don't load the numerical stack.
_HOMES = {
    "AccessError": "client",
    "BetatronError": "errors",
    "Client": "client",
    "ConflictError": "errors",
    "InputError": "errors",
    "JobFailedError": "client",
    "LiveTracker": "tune.live",
    "Measurement": "optics.observations.measurement",
    "NotFoundError": "errors",
    "Result": "results",
    "Ring": "optics.lattice.ring",
    "UnavailableError": "client",
    "analyse_kicks": "optics.kick_optics",
    "estimate_tune": "tune.estimate",
    "find_changes": "optics.changes.compare",
    "find_magnet_errors": "optics.magnet_errors",
    "run": "results",
    "twiss_many": "optics.simulation.many_machines",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'betatron' has no attribute {name!r}")
    return getattr(import_module(f"betatron.{_HOMES[name]}"), name)
