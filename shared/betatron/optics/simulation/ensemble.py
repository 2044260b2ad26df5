"""An error model applied to a lattice: its random variables, and the elements that each one changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices, Singles
from betatron.errors import InputError
from betatron.optics.lattice.lhc import tune_trims
from betatron.optics.lattice.magnets import Magnets, nearest_magnets
from betatron.optics.lattice.presets import Family
from betatron.optics.lattice.ring import Ring, whole_magnet
from betatron.optics.simulation.dataset import TRIM_FAMILY
from betatron.optics.simulation.error_model import Effect, ErrorModel, read_error_model
from betatron.optics.simulation.features import Deviations, Monitors, feature_table, matching

LHC_LENGTH = 26658.88
# The kind of change that adds to an element's integrated gradient; the others are `Effect` kinds.
GRADIENT = "k1l"


@dataclass(frozen=True)
class BeamErrors:
    """How the variables act on one beam.

    Attributes:
        changes: a row for each change to an element: its ROW in the ring's table, the KIND, and the
            VARIABLE that gives its size when multiplied by WEIGHT. Gradients have the table's sign.
        trims: (rows, 2): d(k1l) of every element by the two tune trims.
    """

    ring: Ring
    monitors: Monitors
    changes: pd.DataFrame
    trims: Floats


class Ensemble:
    """Random machines. A draw's first variables are the relative errors of `magnets`, then the effects'.

    `seed` matters only for the effects that all machines share.
    """

    def __init__(self, rings: Sequence[Ring], model: ErrorModel, seed: int = 0) -> None:
        self.rings, self.model, self.seed = list(rings), model, seed
        self.magnets = _magnets(rings, model)
        self._rms = np.array([family.rms for family in self.magnets.families])
        self._fixed = np.zeros(len(self._rms), bool)
        changes = []
        for ring, columns in zip(rings, self.magnets.columns, strict=True):
            rows = ring.rows[ring.magnets]
            changes.append([_changes(rows, GRADIENT, columns, ring.k1l[ring.magnets])])
        for effect in model.effects:
            self._add(effect, changes)
        self._rms *= model.scale
        self.beams = [
            BeamErrors(
                ring,
                Monitors.of(ring.elements, model.measured),
                pd.concat(parts, ignore_index=True),
                _trims(ring),
            )
            for ring, parts in zip(rings, changes, strict=True)
        ]

    @cached_property
    def features(self) -> pd.DataFrame:
        # With the rings' names, which number the uses of a repeated one.
        tables = [ring.elements.assign(NAME=pd.Series(ring.names, ring.rows)) for ring in self.rings]
        return feature_table(tables, [beam.monitors for beam in self.beams], self.model.measured)

    @cached_property
    def targets(self) -> pd.DataFrame:
        """NAME, FAMILY and nominal K1L (1/m) of each magnet; then each beam's two tune trims, with none."""
        trims = [f"TRIM{knob}.B{beam + 1}" for beam in range(len(self.rings)) for knob in (1, 2)]
        families = [family.name for family in self.magnets.families]
        names, k1l = self.magnets.names + trims, np.zeros(len(families) + len(trims))
        for ring, columns in zip(self.rings, self.magnets.columns, strict=True):
            k1l[columns] = np.abs(np.bincount(columns, ring.k1l[ring.magnets])[columns])
        return pd.DataFrame({"NAME": names, "FAMILY": families + [TRIM_FAMILY] * len(trims), "K1L": k1l})

    def feature_rows(self, optics: Sequence[Deviations]) -> list[np.ndarray]:
        """Each beam's optics as (values, machines) arrays that together are the `features`."""
        beams = zip(self.beams, optics, strict=True)
        return [part for beam, seen in beams for part in beam.monitors.features(seen)]

    def draw(self, rng: np.random.Generator, machines: int) -> Singles:
        """(variables, machines)."""
        values = np.empty((len(self._rms), machines), np.float32)
        values[~self._fixed] = self._unit(rng, (int((~self._fixed).sum()), machines))
        values[self._fixed] = self._shared
        values *= self._rms.astype(np.float32)[:, None]
        for family, members in self._systematic.items():
            values[members] += self.model.scale * family.systematic * 3**0.5 * rng.uniform(-1, 1, machines)
        return values

    def known(self, errors: np.ndarray) -> Singles:
        """Draws with these (magnets, machines) errors, the shared effects, and no random ones."""
        values = np.zeros((len(self._rms), errors.shape[1]), np.float32)
        values[: len(errors)] = errors
        values[self._fixed] = self._shared * self._rms[self._fixed, None]
        return values

    @cached_property
    def _shared(self) -> Singles:
        return self._unit(np.random.default_rng(self.seed), (int(self._fixed.sum()), 1))

    @cached_property
    def _systematic(self) -> dict[Family, Indices]:
        families = self.magnets.families
        wanted = dict.fromkeys(family for family in families if family.systematic)
        return {one: np.flatnonzero([family == one for family in families]) for one in wanted}

    def _unit(self, rng: np.random.Generator, shape: tuple[int, int]) -> Singles:
        if self.model.distribution == "uniform":
            values = rng.random(shape, np.float32)
            values -= 0.5
            values *= 12**0.5
            return values
        values = rng.standard_normal(shape, np.float32)
        flat = values.reshape(-1)
        beyond = np.flatnonzero(np.abs(flat) > self.model.cut)
        while len(beyond):
            flat[beyond] = rng.standard_normal(len(beyond), np.float32)
            beyond = beyond[np.abs(flat[beyond]) > self.model.cut]
        return values

    def _add(self, effect: Effect, changes: list[list[pd.DataFrame]]) -> None:
        """Give a variable to each element that the effect names; the beams share one that both have."""
        found = [_affected(ring.elements, effect) for ring in self.rings]
        if not any(map(len, found)):
            what = "dipole" if effect.kind == "b2" else "sextupole" if effect.fold else "element"
            raise InputError(f"the model has no {what} that matches the {effect.kind} of {effect.pattern!r}")
        place: dict[tuple[str, int], int] = {}
        for beam, (ring, rows) in enumerate(zip(self.rings, found, strict=True)):
            elements = ring.elements.iloc[rows]
            if effect.fold:
                nearest = nearest_magnets(ring, rows)
                relative = effect.rms * elements["K2L"].to_numpy() / ring.k1l[ring.magnets[nearest]]
                added = np.bincount(self.magnets.columns[beam][nearest], relative**2, len(self._rms))
                self._rms = np.sqrt(self._rms**2 + added)
                continue
            # Slices of one element move together; further uses of one name don't.
            uses = zip(elements["NAME"].map(whole_magnet), elements.groupby("NAME").cumcount(), strict=True)
            variables = [len(self._rms) + place.setdefault(use, len(place)) for use in uses]
            if effect.kind == "b2":
                weights = elements["ANGLE"].to_numpy() / effect.radius
                changes[beam].append(_changes(rows, GRADIENT, variables, weights))
            else:
                changes[beam].append(_changes(rows, effect.kind, variables, 1.0))
        self._rms = np.r_[self._rms, np.full(len(place), effect.rms)]
        self._fixed = np.r_[self._fixed, np.full(len(place), effect.fixed)]


def default_error_model(rings: Sequence[Ring]) -> ErrorModel:
    """The paper's for the LHC, as far as the table lists the elements; the fit's priors for other rings."""
    if abs(rings[0].s[-1] - LHC_LENGTH) > 1:
        return ErrorModel()
    model = read_error_model("paper")
    model.effects = [one for one in model.effects if all(len(_affected(r.elements, one)) for r in rings)]
    return model


def _magnets(rings: Sequence[Ring], model: ErrorModel) -> Magnets:
    default = Magnets.of(rings)
    families, names = list(default.families), pd.Series(default.names)
    for given in reversed(model.families):
        members = np.flatnonzero(matching(names, given.pattern))
        if not len(members):
            raise InputError(f"no powered quadrupole matches {given.pattern!r}, of the family {given.name}")
        for member in members:
            families[member] = Family(given.name, given.pattern, given.rms, given.systematic)
    return Magnets(default.names, families, default.columns)


def _affected(elements: pd.DataFrame, effect: Effect) -> Indices:
    chosen = matching(elements["NAME"], effect.pattern) & (elements["KEYWORD"] != "DRIFT").to_numpy()
    if needed := "ANGLE" if effect.kind == "b2" else "K2L" if effect.fold else None:
        chosen = chosen & np.asarray(elements.get(needed, 0.0) != 0)
    return np.flatnonzero(chosen)


def _changes(
    rows: Indices, kind: str, variables: Sequence[int] | Indices, weights: Floats | float
) -> pd.DataFrame:
    variables = np.asarray(variables, np.intp)
    return pd.DataFrame({"ROW": rows, "KIND": kind, "VARIABLE": variables, "WEIGHT": weights})


def _trims(ring: Ring) -> Floats:
    trims = np.zeros((len(ring.elements), 2))
    trims[ring.rows] = tune_trims(ring).T
    return trims
