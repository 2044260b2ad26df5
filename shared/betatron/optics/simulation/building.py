"""Making a dataset in steps that can run anywhere: prepare it, simulate each shard, check, describe."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from betatron.errors import InputError
from betatron.optics.families import checked_pattern
from betatron.optics.madx.sources import TABLES_FOLDER
from betatron.optics.manifests import DEFAULT_ERROR_MODEL, SHARD_SIZES, DatasetManifest, EngineName, MadxGap
from betatron.optics.model import load_rings
from betatron.optics.registered import beam_sources, describe_beams, load_beams, store_rings
from betatron.optics.simulation.dataset import FEATURES_FILE, LATTICE, TARGETS_FILE, write_shard
from betatron.optics.simulation.engines import FastEngine, simulate
from betatron.optics.simulation.ensemble import Ensemble, default_error_model
from betatron.optics.simulation.error_model import ErrorModel, read_error_model
from betatron.optics.simulation.madx_engine import gap_to_madx, open_madx_beam, open_madx_engine

# The folder of what passes between the steps, and isn't part of the dataset.
NOTES = "work"
CHECKED_MACHINES = 2

Models = Sequence[str | Path]

# The latest engine, by its content: building one takes as long as simulating a shard.
_engine: dict[bytes, FastEngine] = {}
_engine_lock = threading.Lock()


class _Setup(BaseModel):
    engine: EngineName
    samples: int
    seed: int
    error_model: ErrorModel
    notes: list[str]


class _Outcome(BaseModel):
    unstable: int = 0
    gaps: list[MadxGap] = []


def load_ensemble(models: Models, errors: str | Path = DEFAULT_ERROR_MODEL, seed: int = 0) -> Ensemble:
    """Random machines of these models. `errors` is a built-in error model's name, or a TOML file."""
    rings = load_beams(models)
    if errors == DEFAULT_ERROR_MODEL:
        return Ensemble(rings, default_error_model(rings), seed)
    model = read_error_model(errors)
    patterns = [model.measured.bpms, model.measured.beta_bpms or ""]
    for pattern in (
        patterns + [one.pattern for one in model.families] + [one.pattern for one in model.effects]
    ):
        checked_pattern(Path(errors), pattern)
    try:
        return Ensemble(rings, model, seed)
    except InputError as error:
        raise InputError(f"{errors}: {error}") from None


def prepare_dataset(
    models: Models, errors: str | Path, samples: int, seed: int, engine: EngineName, out: Path
) -> None:
    """Check the request, and write what every later step needs."""
    ensemble = load_ensemble(models, errors, seed)
    fast, sources, notes = FastEngine(ensemble), beam_sources(models), []
    if engine == "fast":
        fast.require_complete()
    elif not sources:
        raise InputError("MAD-X needs a lattice with its MAD-X files, not twiss tables: use --engine fast")
    if errors == DEFAULT_ERROR_MODEL and not ensemble.model.effects:
        notes.append("Only the quadrupoles have errors: an error model can add the dipoles' and others.")
    if not sources:
        notes.append("Not checked against MAD-X, which needs a lattice rather than twiss tables.")
    store_rings(out / LATTICE, ensemble.rings)
    ensemble.features.to_parquet(out / FEATURES_FILE)
    ensemble.targets.to_parquet(out / TARGETS_FILE)
    setup = _Setup(engine=engine, samples=samples, seed=seed, error_model=ensemble.model, notes=notes)
    _write_note(out, "setup", setup)
    Draft(out).engine(built=fast)


@dataclass(frozen=True)
class Draft:
    """A dataset that has been prepared in `folder`. Each step writes its part of it under `out`."""

    folder: Path

    def simulate(
        self, models: Models, shard: int, out: Path, progress: Callable[[float, str], None] = lambda *_: None
    ) -> None:
        size = SHARD_SIZES[self._setup.engine]
        machines, seed = min(size, self._setup.samples - shard * size), self._seed(shard)
        if self._setup.engine == "fast":
            samples = simulate(self.engine(), machines, seed, progress)
        else:
            with open_madx_engine(beam_sources(models), self.engine()) as engine:
                samples = simulate(engine, machines, seed, progress)
        write_shard(out, shard, samples.optics, samples.noise, samples.targets)
        _write_note(out, f"outcome-shard{shard}", _Outcome(unstable=samples.unstable))

    def check(self, models: Models, beam: int, out: Path) -> None:
        """Compare the first samples with MAD-X, if there is such a beam and it has MAD-X files."""
        if beam < len(sources := beam_sources(models)):
            fast, machines = self.engine(), min(CHECKED_MACHINES, self._setup.samples)
            with open_madx_beam(sources[beam], fast, beam) as madx:
                gap = gap_to_madx(madx, fast, beam, self._seed(0), machines)
            _write_note(out, f"outcome-beam{beam}", _Outcome(gaps=[gap]))

    def describe(self) -> DatasetManifest:
        ensemble, notes = self.engine().ensemble, sorted((self.folder / NOTES).glob("outcome-*"))
        outcomes = [_Outcome.model_validate_json(path.read_bytes()) for path in notes]
        return DatasetManifest(
            **self._setup.model_dump(),
            features=len(ensemble.features),
            targets=len(ensemble.targets),
            unstable=sum(outcome.unstable for outcome in outcomes),
            shard_size=SHARD_SIZES[self._setup.engine],
            madx_gaps=[gap for outcome in outcomes for gap in outcome.gaps],
            beams=describe_beams(ensemble.rings),
        )

    def engine(self, built: FastEngine | None = None) -> FastEngine:
        setup, lattice = self._setup, self.folder / LATTICE
        tables = b"".join(path.read_bytes() for path in sorted((lattice / TABLES_FOLDER).iterdir()))
        key = hashlib.sha256(setup.model_dump_json().encode() + tables).digest()
        with _engine_lock:
            if key not in _engine:
                _engine.clear()
                _engine[key] = built or FastEngine(
                    Ensemble(load_rings(lattice), setup.error_model, setup.seed)
                )
            return _engine[key]

    @cached_property
    def _setup(self) -> _Setup:
        return _Setup.model_validate_json((self.folder / NOTES / "setup.json").read_bytes())

    def _seed(self, shard: int) -> int:
        return int(np.random.SeedSequence([self._setup.seed, shard]).generate_state(1, np.uint64)[0])


def _write_note(out: Path, name: str, note: BaseModel) -> None:
    (out / NOTES).mkdir(parents=True, exist_ok=True)
    (out / NOTES / f"{name}.json").write_text(note.model_dump_json())
