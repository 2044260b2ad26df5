"""One result from the results of several files."""

from typing import Any

import numpy as np
import pandas as pd

from betatron.tune.output.summary import ChannelSummary, FileSummary, TuneSummary


def joined(
    summaries: list[TuneSummary], tables: list[list[pd.DataFrame]]
) -> tuple[TuneSummary, list[pd.DataFrame]]:
    """Each channel's frames in one table, with their file's number, and a summary that lists the files.

    If every file has a date, they are put in that order, and `time` counts from the earliest. Otherwise they
    keep their order, and each begins where the one before ends.
    """
    dates = np.array([summary.channels[0].start_time for summary in summaries], float)
    is_dated = np.isfinite(dates).all()
    order = np.argsort(dates, kind="stable") if is_dated else np.arange(len(dates))
    summaries, tables = [summaries[place] for place in order], [tables[place] for place in order]
    lengths = [planes[0]["time"].iloc[[0, -1]].sum() for planes in tables]
    offsets = dates[order] - dates.min() if is_dated else np.cumsum([0, *lengths[:-1]])

    whole, channels = [], []
    for number, first in enumerate(summaries[0].channels):
        pieces = [
            planes[number].assign(time=planes[number]["time"] + offset, file=place)
            for place, (planes, offset) in enumerate(zip(tables, offsets, strict=True))
        ]
        whole.append(pd.concat(pieces, ignore_index=True).assign(frame=lambda table: table.index))
        start = first.start_time if is_dated else None
        shared: dict[str, Any] = {
            "start_time": start,
            "candidates": summaries[-1].channels[number].candidates,
            "lines": [],
        }
        shared |= dict.fromkeys(("amplitude", "damping_turns", "natural_tune"))
        for name in ("beam", "plane"):
            if any(getattr(one.channels[number], name) != getattr(first, name) for one in summaries):
                shared[name] = None
        channels.append(
            ChannelSummary.model_validate(first.model_dump() | shared | ChannelSummary.counts(whole[-1]))
        )
    files = [
        _file(place, summary, channel, table)
        for place, (summary, planes) in enumerate(zip(summaries, tables, strict=True))
        for channel, table in zip(summary.channels, planes, strict=True)
    ]
    methods = sorted({method for summary in summaries for method in summary.method.split(" and ")})
    name = f"{summaries[0].file} and {len(summaries) - 1} more"
    summary = TuneSummary.of(name, " and ".join(methods), summaries[0].smoothed, channels, whole)
    return summary.model_copy(update={"files": files}), whole


def _file(number: int, summary: TuneSummary, channel: ChannelSummary, table: pd.DataFrame) -> FileSummary:
    sigmas = table["sigma"].dropna()
    return FileSummary(
        number=number,
        file=summary.file,
        channel=channel.channel,
        start_time=channel.start_time,
        method=summary.method,
        frames_ok=channel.frames_ok,
        tune=channel.last_tune,
        sigma=sigmas.iloc[-1] if len(sigmas) else None,
        amplitude=channel.amplitude,
        damping_turns=channel.damping_turns,
    )
