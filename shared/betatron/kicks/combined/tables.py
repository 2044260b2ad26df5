"""The measurement as omc3's tables, and the lines that they come from. Each has its headers in `attrs`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from betatron.arrays import Complexes, Floats, Mask, wrap
from betatron.kicks.combined.beta import beta_from_phases
from betatron.kicks.combined.model import BpmModel
from betatron.kicks.combined.momentum import robust_slope
from betatron.kicks.combined.optics import MeasuredOptics, MeasuredPlane
from betatron.kicks.summary import PLANES

Named = Iterator[tuple[str, pd.DataFrame]]


def measurement_tables(optics: MeasuredOptics) -> dict[str, pd.DataFrame]:
    """By the name of their file, without its ending."""
    tables = dict([*_optics_tables(optics), *_orbit_tables(optics), *_coupling_tables(optics)])
    tables["lines"] = _lines(optics)
    planes = optics.planes.values()
    headers: dict[str, Any] = {
        f"EXCITER_{'XY'[one.lines.mode]}": one.exciter for one in planes if one.exciter
    }
    headers["NATURAL_TUNES"] = "measured" if all(one.tune.natural for one in planes) else "model"
    for name, table in tables.items():
        tunes = optics.tunes if "driven" in name or name == "lines" else optics.naturals
        table.attrs = {"Q1": float(tunes[0]), "Q2": float(tunes[1])} | headers
    tables["lines"].attrs["DRIVEN"] = int(any(one.tune.driven for one in planes))
    return tables


def _optics_tables(optics: MeasuredOptics) -> Named:
    for mode, plane in optics.planes.items():
        motions = {"phase": (plane.free, plane.free_errors, plane.model_motion)}
        if plane.tune.driven:
            motions["phase_driven"] = plane.lines.main, plane.phase_errors, plane.driven_model
        for name, (measured, errors, model) in motions.items():
            if measured is not None:
                yield f"{name}_{PLANES[mode]}", _phases(plane, measured, errors, model, total=False)
                yield f"total_{name}_{PLANES[mode]}", _phases(plane, measured, errors, model, total=True)
        if plane.free is not None:
            yield f"beta_amplitude_{PLANES[mode]}", _beta_from_amplitude(plane, plane.free)
            yield f"beta_phase_{PLANES[mode]}", _beta_from_phase(plane, plane.free)


def _phases(
    plane: MeasuredPlane, measured: Complexes, errors: Floats, expected: Complexes, total: bool
) -> pd.DataFrame:
    """From each BPM to the next or, in `total`, from the first BPM to each."""
    model, mode, seen = plane.model, plane.lines.mode, np.flatnonzero(plane.lines.measured)
    start, end = (np.full_like(seen, seen[0]), seen) if total else (seen[:-1], seen[1:])
    first, second = (end, start) if total else (start, end)
    advance, nominal = (np.angle(one[end] / one[start]) / (2 * np.pi) % 1 for one in (measured, expected))
    letter = "XY"[mode]
    places = {
        "S": model.s[first],
        f"MU{letter}MDL": (model.phase[mode] + np.angle(expected / plane.model_motion) / (2 * np.pi))[first],
        "NAME": model.names[first],
        "S2": model.s[second],
        "NAME2": model.names[second],
    }
    error = np.hypot(errors[start], errors[end])
    return pd.DataFrame(places | _columns(f"PHASE{letter}", advance, error, nominal, wrap(advance - nominal)))


def _beta_from_amplitude(plane: MeasuredPlane, free: Complexes) -> pd.DataFrame:
    """It holds each BPM's error of gain, twice. The kick's size is such that the mean beating is zero."""
    mode, seen = plane.lines.mode, plane.lines.measured
    ratio = np.abs(free) ** 2 / plane.model.beta[mode]
    ratio /= np.median(ratio[seen])
    ratio /= ratio[seen & (np.abs(ratio - 1) < 0.9)].mean()
    return _beta(plane, ratio, 2 * ratio * plane.lines.relative_errors)


def _beta_from_phase(plane: MeasuredPlane, free: Complexes) -> pd.DataFrame:
    seen, (ratio, error) = np.flatnonzero(plane.lines.measured), np.full((2, len(free)), np.nan)
    phases, errors = np.angle(free[seen]) / (2 * np.pi), plane.free_errors[seen]
    ratio[seen], error[seen] = beta_from_phases(plane.model, plane.lines.mode, seen, phases, errors)
    return _beta(plane, ratio, error)


def _beta(plane: MeasuredPlane, ratio: Floats, error: Floats) -> pd.DataFrame:
    """From beta over the model's, and the error of that."""
    mode, seen = plane.lines.mode, plane.lines.measured
    name, nominal = f"BET{'XY'[mode]}", plane.model.beta[mode]
    columns = _columns(name, ratio * nominal, error * nominal, nominal, ratio - 1) | {
        f"ERRDELTA{name}": error
    }
    return _at_bpms(plane.model, mode, seen, {"COUNT": plane.lines.counts[mode]} | columns)


def _orbit_tables(optics: MeasuredOptics) -> Named:
    model, (orbit, orbit_error) = optics.model, optics.orbits.mean()
    for plane, letter in enumerate("XY"):
        nominal = model.twiss[letter][model.names].to_numpy(float) if letter in model.twiss else 0 * model.s
        if (seen := np.isfinite(orbit[plane])).any():
            columns = _columns(letter, orbit[plane], orbit_error[plane], nominal)
            yield f"orbit_{PLANES[plane]}", _at_bpms(model, plane, seen, columns)
    if not (measured := optics.orbits.dispersion()):
        return
    for plane, (value, error) in enumerate(zip(*measured, strict=True)):
        if (seen := np.isfinite(value)).any():
            columns = _columns(f"D{'XY'[plane]}", value, error, model.dispersion[plane])
            yield f"dispersion_{PLANES[plane]}", _at_bpms(model, plane, seen, columns)
    if 0 in optics.planes:
        # As in omc3, over the amplitude as it was measured, driven or not, and scaled to the model's mean.
        lines, nominal = optics.planes[0].lines, model.dispersion[0] / np.sqrt(model.beta[0])
        value, error = (one[0] / np.abs(lines.main) for one in measured)
        error, seen = np.hypot(error, value * lines.relative_errors), lines.measured & np.isfinite(value)
        scale = 1 / robust_slope(value[seen], nominal[seen])
        columns = _columns("NDX", scale * value, abs(scale) * error, nominal)
        yield "normalised_dispersion_x", _at_bpms(model, 0, seen, columns)


def _coupling_tables(optics: MeasuredOptics) -> Named:
    if not (terms := optics.driving_terms):
        return
    model = optics.model
    for name, value, error in zip(("f1001", "f1010"), terms.values, terms.errors, strict=True):
        size, zero = np.abs(value), np.zeros(len(value))
        parts = {
            "AMP": (size, error),
            "PHASE": (np.angle(value) / (2 * np.pi) % 1, (error / size / (2 * np.pi)).clip(max=0.5)),
            "REAL": (value.real, error),
            "IMAG": (value.imag, error),
        }
        columns = {
            key: one for part, pair in parts.items() for key, one in _columns(part, *pair, zero).items()
        }
        yield name, pd.DataFrame({"S": model.s, "NAME": model.names} | columns)[np.isfinite(value)]


def _lines(optics: MeasuredOptics) -> pd.DataFrame:
    """In mm, at the size of one of the kicks."""
    parts = []
    for mode, one in optics.planes.items():
        plane, bpm = np.nonzero(np.isfinite(one.lines.phasors))
        value, error = (
            1e3 * optics.metres * each[plane, bpm] for each in (one.lines.phasors, one.lines.errors)
        )
        labels = {"NAME": optics.model.names[bpm], "PLANE": np.array(PLANES)[plane], "MODE": PLANES[mode]}
        parts.append(pd.DataFrame(labels | {"REAL": value.real, "IMAG": value.imag, "ERROR": error}))
    return pd.concat(parts, ignore_index=True)


def _columns(
    name: str, value: Floats, error: Floats, model: Floats, delta: Floats | None = None
) -> dict[str, Floats]:
    return {
        name: value,
        f"ERR{name}": error,
        f"{name}MDL": model,
        f"DELTA{name}": value - model if delta is None else delta,
        f"ERRDELTA{name}": error,
    }


def _at_bpms(model: BpmModel, plane: int, seen: Mask, columns: dict[str, Any]) -> pd.DataFrame:
    places = {"NAME": model.names, "S": model.s, f"MU{'XY'[plane]}MDL": model.phase[plane]}
    return pd.DataFrame(places | columns)[seen].reset_index(drop=True)
