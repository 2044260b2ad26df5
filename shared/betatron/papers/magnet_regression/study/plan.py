"""Which models a study trains. It imports nothing slow, since it sizes the job."""

from typing import Any

PHASE_NOISE_FACTORS = (0.25, 0.5, 1.0, 2.0)
DISPERSION_NOISE_FACTORS = (0.25, 0.5, 1.0, 2.0)
SIZE_FRACTIONS = (0.125, 0.25, 0.5, 1.0)
# The paper rebuilds beta and dispersion with plain ridge regressions on this many samples.
REBUILD_SAMPLES = 8000
AUTOENCODER = "autoencoder"
# The first error model's are part of the result; the others are dropped.
KEPT = ("ridge", "phases", "beta", "dispersion", AUTOENCODER)


def dataset_path(number: int) -> str:
    """Within the job's folder. What is under `work` is dropped when the job ends."""
    return f"work/dataset{number}"


def model_path(number: int, run: str) -> str:
    return f"models/{run}" if number == 0 and run in KEPT else f"work/models{number}/{run}"


def size_run(fraction: float) -> str:
    return "ridge" if fraction == 1 else f"size-{fraction}"


def phase_noise_run(factor: float) -> str:
    return "phases" if factor == 1 else f"phase-noise-{factor}"


def dispersion_noise_run(factor: float) -> str:
    return "ridge" if factor == 1 else f"dispersion-noise-{factor}"


def runs(samples: int, error_models: int) -> list[tuple[int, str, dict[str, Any]]]:
    """Each training: its error model's number, its name, and its `RidgeSettings`.

    Only the first error model gets the learning curve and the noise scans.
    """
    rebuild = {"estimators": 1, "training_samples": REBUILD_SAMPLES}
    silent = dict.fromkeys(("phase_x", "phase_y", "dispersion", "beta_x", "beta_y"), 0.0)
    common: dict[str, dict[str, Any]] = {
        "ridge": {},
        "noise-free": {"noise": silent},
        "beta": {"targets": "beta", **rebuild},
        "dispersion": {"targets": "dispersion", **rebuild},
        AUTOENCODER: {},
    }
    scans: dict[str, dict[str, Any]] = {}
    for fraction in SIZE_FRACTIONS:
        scans[size_run(fraction)] = {"training_samples": round(0.8 * fraction * samples)}
    for factor in PHASE_NOISE_FACTORS:
        noise = {"phase_x": factor, "phase_y": factor}
        scans[phase_noise_run(factor)] = {"features": "phases", "noise": noise}
    for factor in DISPERSION_NOISE_FACTORS:
        scans[dispersion_noise_run(factor)] = {"noise": {"dispersion": factor}}
    return [
        (number, name, settings)
        for number in range(error_models)
        for name, settings in (common if number else scans | common).items()
    ]
