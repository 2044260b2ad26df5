"""From raw kicks and a model, to the measured optics."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betatron.arrays import wrap
from betatron.errors import InputError
from betatron.files.archives import unpacked
from betatron.files.names import short_name
from betatron.files.out_folder import paths_among
from betatron.kicks.combined.optics import MeasuredPlane
from betatron.kicks.options import NO_EXCITER, KickOptions
from betatron.kicks.result import KicksResult
from betatron.kicks.single.kick import Kick
from betatron.kicks.sources import Source, analyse_each, kick_files
from betatron.kicks.summary import PLANES, FaultyBpm
from betatron.optics.lattice.lhc import in_other_beam
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.ring import Ring
from betatron.optics.observations.exciters import find_exciters
from betatron.optics.observations.measurement import Measurement, holds_phases
from betatron.recordings.bpm_turns import holds_bpm_turns

_NAMED = 6  # BPMs in a warning.


def analyse_kicks(kicks: "Source | Sequence[Source]", model: Any = None, **options: Any) -> KicksResult:
    """Each kick's tunes and faulty BPMs. With a model, also the phases, coupling and dispersion of them all.

    Args:
        kicks: turn-by-turn files, folders or archives of them, or turn_by_turn's `TbtData`.
        model: a `Ring`, or anything that `Ring.load` takes. Of a two-beam lattice, the kicks' beam is used.
        options: those of `KickOptions`, which are the command's.

    >>> analyse_kicks("example/kicks_b1", "collider").tables["phase_x"]  # doctest: +SKIP
    """
    exciter = {"exciter": [options["exciter"]]} if isinstance(options.get("exciter"), str) else {}
    given = KickOptions.checked(options | exciter)
    sources = list(kicks) if isinstance(kicks, list | tuple) else [kicks]
    result = combine_kicks([kick for _, some in analyse_each(sources) for kick in some], model, given)
    return replace(result, inputs=paths_among(sources, model))


def combine_kicks(kicks: Sequence[Kick], model: Any, options: KickOptions) -> KicksResult:
    """The second half of `analyse_kicks`, for kicks that workers have analysed one by one."""
    if not kicks:
        raise InputError("give at least one kick")
    if model is None:
        return KicksResult.of(kicks, None, options)
    result = _on_ring(kicks, _ring_of(kicks, load_rings(model), model), options)
    return replace(result, model=short_name(model)) if isinstance(model, str | os.PathLike) else result


def load_measurement(source: str | os.PathLike[str], model: Any, exciter: Sequence[str] = ()) -> Measurement:
    """An analysed measurement, or the one that raw kicks give. `exciter` may name both beams' elements."""
    with unpacked(Path(source)) as root:
        if root.is_dir():
            is_raw = not holds_phases(root) and bool(kick_files(root))
        else:
            is_raw = root.is_file() and holds_bpm_turns(root)
        kicks = [kick for _, some in analyse_each([root] * is_raw) for kick in some]
    if not kicks:
        return Measurement.load(source)
    ring = _ring_of(kicks, load_rings(model), model)
    own = [name for name in exciter if name.upper() in ring.element_names or name.lower() == NO_EXCITER]
    result = _on_ring(kicks, ring, KickOptions(exciter=own))
    if still := set(PLANES) - {plane.plane for plane in result.summary.planes}:
        raise InputError(f"{source}: no kick has an oscillation in {still.pop()}; the fit needs both planes")
    if len({plane.driven for plane in result.summary.planes}) > 1:
        raise InputError(f"{source}: one plane is driven and the other free; the fit needs both alike")
    warnings = [*result.summary.warnings, *_faults_in_words(result.summary.faulty_bpms)]
    named = tuple(f"{Path(source).name}: {warning}" for warning in warnings)
    return replace(Measurement.of_tables(Path(source), result.tables), warnings=named)


def _faults_in_words(faults: Sequence[FaultyBpm]) -> Iterator[str]:
    for verb, repaired in (("left out", False), ("repaired", True)):
        if found := list(
            dict.fromkeys(f"{one.name} ({one.reason})" for one in faults if one.repaired == repaired)
        ):
            more = f" and {len(found) - _NAMED} more, which `kicks` lists" if len(found) > _NAMED else ""
            yield f"BPMs {verb}: {', '.join(found[:_NAMED])}{more}."


def _on_ring(kicks: Sequence[Kick], ring: Ring, options: KickOptions) -> KicksResult:
    """With the exciters that the options name, or else those that are found."""
    result = KicksResult.of(kicks, ring.elements.set_index(ring.element_names), options)
    assert result.optics
    planes = {
        mode: (_advances(plane), float(wrap(np.array(plane.tune.line - plane.natural))))
        for mode, plane in result.optics.planes.items()
        if plane.tune.driven and not plane.exciter
    }
    if planes and (found := find_exciters(ring.with_bpms(set(result.optics.model.names)), planes)):
        return replace(result, optics=result.optics.driven_at(dict(zip(planes, found, strict=True))))
    return result


def _advances(plane: MeasuredPlane) -> pd.DataFrame:
    """As in `Measurement.phases`."""
    seen = plane.lines.measured
    names, errors = plane.model.names[seen], plane.phase_errors[seen]
    phase = np.diff(np.angle(plane.lines.main[seen])) / (2 * np.pi) % 1
    error = np.hypot(errors[:-1], errors[1:])
    return pd.DataFrame(
        {"NAME": names[:-1], "NAME2": names[1:], "PHASE": phase, "ERROR": error, "MODEL": np.nan}
    )


def _ring_of(kicks: Sequence[Kick], rings: Sequence[Ring], model: Any) -> Ring:
    """The beam of the model that has most of every kick's BPMs."""

    def share(names: Sequence[str], ring: Ring) -> float:
        return float(np.mean(ring.element_names.get_indexer(pd.Index(names)) >= 0))

    ring = max(rings, key=lambda ring: share(kicks[0].names.tolist(), ring))
    label = os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
    for kick in kicks:
        if share(names := kick.names.tolist(), ring) > 0.5:
            continue
        is_twin = share(list(map(in_other_beam, names)), ring) > 0.5
        absent = next(name for name in names if name not in ring.element_names)
        than = f"{label}'s" if kick is kicks[0] else f"that of {kicks[0].label}"
        raise InputError(
            f"{kick.label}: is of another {'beam' if is_twin else 'ring'} than {than}: most of its BPMs, "
            f"such as {absent[:40]}, aren't there"
        )
    return ring
