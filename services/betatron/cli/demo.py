"""`betatron demo`: both main jobs over HTTP, on simulated inputs whose answers are known."""

from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

if TYPE_CHECKING:
    from betatron.client import Client


def register(app: App) -> None:
    app.command(demo)


def demo(*, out: Path = Path("demo")) -> None:
    """Start the service, run a tune job and a magnet job on simulated data, show the results, and stop.

    Args:
        out: Folder for the inputs, the results and the service's data.
    """
    from betatron.cli.stack import running_stack
    from betatron.client import Client

    (out / "inputs").mkdir(parents=True, exist_ok=True)
    print("Starting Redis, the API and four workers")
    with running_stack(out / "service", port=0) as stack:
        client = Client(stack.url, stack.key)
        _track_a_ramp(client, out)
        _find_hidden_errors(client, out)


def _track_a_ramp(client: "Client", out: Path) -> None:
    import numpy as np
    import pandas as pd

    from betatron.examples import write_tune_ramp
    from betatron.tune.options import LHC_REVOLUTION_FREQUENCY

    print("\nTune: a simulated ramp from 0.28 to 0.29, under 50 Hz harmonics")
    recording = out / "inputs" / "ramp.npy"
    truth = write_tune_ramp(recording)
    for method, folder in (("bq", "tune-bq"), ("tracker", "tune")):
        job = client.submit("tune", file=str(recording), window=(0.26, 0.31), method=method)
        client.download(client.wait(job.id).id, out / folder)
        table = pd.read_csv(out / folder / "tune.csv")
        error = table["tune"] - truth[(table["time"] * LHC_REVOLUTION_FREQUENCY).astype(int)]
        print(
            f"  {method:8} rms error {np.sqrt((error**2).mean()):.1e} in {error.count()} of {len(table)} frames"
        )
    print(f"  report: {out / 'tune' / 'report.html'}")


def _find_hidden_errors(client: "Client", out: Path) -> None:
    from betatron.examples import write_collider_measurements
    from betatron.optics.tables import read_table

    print("\nMagnets: random errors that MAD-X hid in the built-in collider")
    hidden = write_collider_measurements(out / "inputs")
    measurements = [str(out / "inputs" / beam) for beam in ("b1", "b2")]
    job = client.wait(client.submit("magnets", model=["collider"], measurement=measurements).id)
    client.download(job.id, out / "magnets")
    found = read_table(out / "magnets" / "magnets.tfs").set_index("NAME")
    print(f"  {len(hidden)} magnets; found and hidden errors correlate at {found['ERROR'].corr(hidden):.2f}")
    for plane in (job.summary or {})["planes"]:
        print(
            f"  beam {plane['beam']} {plane['plane']}: phase residual "
            f"{plane['residual_before']:.1e} before, {plane['residual_after']:.1e} after"
        )
    print(f"  report: {out / 'magnets' / 'report.html'}")
