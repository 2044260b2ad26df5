"""Making a dataset in steps that can run anywhere: prepare it, simulate each shard, check, describe."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from betatron.errors import InputError
from betatron.optics.lattice.loading import load_beams
from betatron.optics.lattice.madx.sequences import beam_sources
from betatron.optics.lattice.registered import describe_beams, store_rings
from betatron.optics.simulation.dataset import FEATURES_FILE, LATTICE, TARGETS_FILE, write_shard
from betatron.optics.simulation.engines import FastEngine, simulate, stored_engine
from betatron.optics.simulation.ensemble import default_error_model
from betatron.optics.simulation.error_model import read_error_model
from betatron.optics.simulation.madx_engine import gap_to_madx, open_madx_beam, open_madx_engine
from betatron.optics.simulation.manifest import (
    DEFAULT_ERROR_MODEL,
    SHARD_SIZES,
    DatasetManifest,
    EngineName,
    MadxGap,
)

# The folder of what passes between the steps, and isn't part of the dataset.
NOTES = "work"
# All that a `Draft` needs to simulate and check. To describe, it needs only the notes.
PREPARED = (LATTICE, f"{NOTES}/setup.json")
CHECKED_MACHINES = 2

Models = Sequence[str | Path]


class _StepNote(BaseModel):
    unstable: int = 0
    gaps: list[MadxGap] = []


def prepare_dataset(
    models: Models, errors: str | Path, samples: int, seed: int, engine: EngineName, out: Path
) -> None:
    """Check the request, and write what every later step needs.

    `errors` is the name of a built-in error model, or a TOML file.
    """
    rings, sources, notes = load_beams(models), beam_sources(models), []
    is_default = errors == DEFAULT_ERROR_MODEL
    error_model = default_error_model(rings) if is_default else read_error_model(errors)
    store_rings(out / LATTICE, rings)
    try:
        fast = stored_engine(out / LATTICE, error_model, seed)
    except InputError as error:
        raise InputError(f"{models[0] if is_default else errors}: {error}") from None
    if engine == "fast":
        fast.require_complete()
    elif not sources:
        raise InputError("MAD-X needs a lattice with its MAD-X files, not twiss tables: use --engine fast")
    if is_default and not error_model.effects:
        notes.append("Only the quadrupoles have errors: an error model can add the dipoles' and others.")
    if not sources:
        notes.append("Not checked against MAD-X, which needs a lattice rather than twiss tables.")
    features, targets = fast.ensemble.features, fast.ensemble.targets
    features.to_parquet(out / FEATURES_FILE)
    targets.to_parquet(out / TARGETS_FILE)
    setup = DatasetManifest(
        samples=samples,
        features=len(features),
        targets=len(targets),
        unstable=0,
        engine=engine,
        seed=seed,
        shard_size=SHARD_SIZES[engine],
        madx_gaps=[],
        notes=notes,
        beams=describe_beams(rings),
        error_model=error_model,
    )
    _write_note(out, "setup", setup)


@dataclass(frozen=True)
class Draft:
    """A dataset that has been prepared in `folder`. Each step writes its part of it under `out`."""

    folder: Path

    def simulate(
        self, models: Models, shard: int, out: Path, progress: Callable[[float, str], None] = lambda *_: None
    ) -> None:
        size = self._setup.shard_size
        machines, seed = min(size, self._setup.samples - shard * size), self._seed(shard)
        if self._setup.engine == "fast":
            samples = simulate(self._engine, machines, seed, progress)
        else:
            with open_madx_engine(beam_sources(models), self._engine) as engine:
                samples = simulate(engine, machines, seed, progress)
        write_shard(out, shard, samples.optics, samples.noise, samples.targets)
        _write_note(out, f"outcome-shard{shard}", _StepNote(unstable=samples.unstable))

    def check(self, models: Models, out: Path) -> None:
        """Compare the first samples with MAD-X, if the models have its files. The beams run side by side."""
        fast, machines = self._engine, min(CHECKED_MACHINES, self._setup.samples)

        def gap(beam: int) -> MadxGap:
            with open_madx_beam(sources[beam], fast, beam) as madx:
                return gap_to_madx(madx, fast, beam, self._seed(0), machines)

        sources = beam_sources(models)
        with ThreadPoolExecutor() as pool:
            _write_note(out, "outcome-check", _StepNote(gaps=list(pool.map(gap, range(len(sources))))))

    def describe(self) -> DatasetManifest:
        notes = (self.folder / NOTES).glob("outcome-*")
        outcomes = [_StepNote.model_validate_json(path.read_bytes()) for path in notes]
        unstable, gaps = sum(one.unstable for one in outcomes), [gap for one in outcomes for gap in one.gaps]
        return self._setup.model_copy(update={"unstable": unstable, "madx_gaps": gaps})

    @cached_property
    def _engine(self) -> FastEngine:
        return stored_engine(self.folder / LATTICE, self._setup.error_model, self._setup.seed)

    @cached_property
    def _setup(self) -> DatasetManifest:
        """The description, as far as it is known before any sample."""
        return DatasetManifest.model_validate_json((self.folder / NOTES / "setup.json").read_bytes())

    def _seed(self, shard: int) -> int:
        return int(np.random.SeedSequence([self._setup.seed, shard]).generate_state(1, np.uint64)[0])


def _write_note(out: Path, name: str, note: BaseModel) -> None:
    (out / NOTES).mkdir(parents=True, exist_ok=True)
    (out / NOTES / f"{name}.json").write_text(note.model_dump_json())
