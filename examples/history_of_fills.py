"""Analyse several fills at once on a server, then ask it for the tune across them.

Run `betatron example` first, and set BETATRON_SERVER and BETATRON_API_KEY as `betatron up` shows.
"""

import betatron

FILLS = {
    9000: ("2026-05-01T08:00", {"file": "example/ramp.npy"}),
    9001: ("2026-05-01T20:00", {"file": "example/planes.h5", "channel": "horizontal"}),
}

client = betatron.Client()
jobs = [
    client.submit("tune", labels={"fill": fill, "beam": 1}, measured_at=when, **params)
    for fill, (when, params) in FILLS.items()
]
for job in jobs:
    client.wait(job.id)

history = client.tune_history(label={"beam": 1}, since="2026-05-01", until="2026-05-02")
print(history.groupby("fill")["tune"].agg(["count", "min", "max"]))
