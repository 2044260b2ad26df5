"""`betatron demo`: the main jobs over HTTP, on simulated inputs whose answers are known."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from betatron.cli.printing import print_table

if TYPE_CHECKING:
    import pandas as pd

    from betatron.client import Client
    from betatron.results import Result


def register(app: App) -> None:
    app.command(demo, group="Service")


def demo(*, out: Path = Path("demo")) -> None:
    """Start the service, track a simulated tune, go from simulated kicks to a correction, and stop.

    Example: betatron demo --out demo

    Args:
        out: Folder for the inputs, the results and the service's data.
    """
    from betatron.cli.stack import SUPPLIED, running_stack
    from betatron.client import Client

    # Simulated results must not enter the history of a real deployment that this shell points to.
    for name in SUPPLIED:
        os.environ.pop(name, None)
    started = time.monotonic()
    print("Starting Redis, the API and the workers. The first run also compiles the kernels.", flush=True)
    with running_stack(out / "service", port=0) as stack, Client(stack.url, stack.key) as client:
        example = client.run("example", out / "example", name="example", tags=["example"])
        _track_a_ramp(client, example, out)
        _analyse_kicks(client, example, out)
        _find_hidden_errors(client, example, out)
    print(f"\nDone in {time.monotonic() - started:.0f} s. The plots are in:")
    print("\n".join(f"  {out / job / 'report.html'}" for job in ("tune", "kicks", "magnets")))
    print(f"To browse these jobs in the web console: betatron up --data {out / 'service'}")


def _track_a_ramp(client: "Client", example: "Result", out: Path) -> None:
    import numpy as np

    print("\nWhat is the tune? Simulated: 50 s of turns, a ramp from 0.28 to 0.29 under 50 Hz harmonics.\n")
    truth, rows = example.table("ramp_truth.csv"), []
    for method, label in (("bq", "BQ, the LHC's method"), ("tracker", "betatron")):
        params = {"file": f"{example.stored_id}/ramp.npy", "window": (0.26, 0.31), "method": method}
        folder = out / "tune" if method == "tracker" else None
        table = client.run("tune", folder, name=f"ramp, {method}", **params).table()
        miss = table["tune"] - np.interp(table["time"], truth["time"], truth["tune"])
        honest = (
            f"{(miss.abs() < 2 * table['sigma']).sum() / miss.count():.0%}" if table["sigma"].any() else None
        )
        rows.append(
            {
                "": label,
                "rms error": f"{_rms(miss):.1e}",
                "frames answered": f"{miss.count()} of {len(table)}",
            }
            | {"within 2 sigma": honest}
        )
    print_table(rows)


def _analyse_kicks(client: "Client", example: "Result", out: Path) -> None:
    from betatron.examples import DEAD_BPM, LATE_BPM, SPIKY_BPM

    print("\nWhat do raw kicks show? Simulated: an AC dipole drives a collider's beam 1 three times.")
    print(f"{LATE_BPM} is a turn late, {DEAD_BPM} is dead, and {SPIKY_BPM} has spikes.\n")
    kicks = f"{example.stored_id}/kicks_b1"
    summary = client.run("kicks", out / "kicks", name="kicks", file=kicks, model="collider").summary
    print_table(
        [
            {name: plane[name] for name in ("plane", "driven", "tune", "natural_tune", "bpms")}
            for plane in summary["planes"]
        ]
    )
    print()
    print_table(summary["faulty_bpms"])


def _find_hidden_errors(client: "Client", example: "Result", out: Path) -> None:
    from betatron.examples import BAD_MAGNET, BAD_MAGNET_ERROR, REVERSED_BPM

    print("\nWhich magnets are wrong? From the raw kicks of both beams. Every quadrupole has an error,")
    print(f"{BAD_MAGNET} is off by {BAD_MAGNET_ERROR:+.2%}, and {REVERSED_BPM} is wired in reverse.\n")
    measurements = [f"{example.stored_id}/kicks_{beam}" for beam in ("b1", "b2")]
    result = client.run(
        "magnets", out / "magnets", name="collider", model="collider", measurement=measurements
    )
    summary, rows = result.summary, []
    for plane in summary["planes"]:
        beam, column = plane["beam"], f"BET{plane['plane'].upper()}"
        true, nominal, fitted = (
            source.table(name).set_index("NAME")[column]
            for source, name in (
                (example, f"true_optics_b{beam}.tfs"),
                (example, f"model_b{beam}.tfs"),
                (result, f"beam{beam}/twiss.tfs"),
            )
        )
        rows.append(
            {
                "": f"beam {beam} {plane['plane']}",
                "true beta-beating": f"{_rms(true / nominal[true.index] - 1):.2%}",
            }
            | {"that the fit misses": f"{_rms(true / fitted[true.index] - 1):.2%}"}
        )
    print_table(rows)

    found = result.table().set_index("NAME")
    miss = found["ERROR"] - example.table("hidden_errors.tfs").set_index("NAME")["ERROR"]
    suspects = [f"{one['name']} at {one['error']:+.2%} ± {one['sigma']:.2%}" for one in summary["suspects"]]
    print(f"\nFirst suspect: {suspects[0] if suspects else 'none'}")
    print(*summary["warnings"], sep="\n")
    covered = (miss.abs() < found["SIGMA"]).mean()
    print(f"Of {len(found)} true errors, {covered:.0%} lie within their error bar (ideally 68%).")


def _rms(values: "pd.Series[float]") -> float:
    return float((values**2).mean() ** 0.5)
