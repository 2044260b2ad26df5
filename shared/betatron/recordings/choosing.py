"""Listing a recording's channels, and choosing among them."""

from collections.abc import Sequence
from pathlib import Path

from betatron.errors import InputError
from betatron.recordings import open_channels
from betatron.recordings.channel import Channel
from betatron.recordings.limits import MIN_TURNS

LISTED_CHANNELS = 40
NO_CHANNEL = f"it has no channel: {MIN_TURNS} or more numbers in a column, or in each row"


def list_channels(path: str | Path) -> list[Channel]:
    """The `name` and `shape` of each channel in a file."""
    with open_channels(Path(path)) as (channels, _):
        if not channels:
            raise InputError(f"{path}: {NO_CHANNEL}")
        return channels


def choose_channel(channels: Sequence[Channel], wanted: str | None) -> Channel:
    """By its name, a unique part of it, or its plane; or the only one."""
    if not channels:
        raise InputError(NO_CHANNEL)
    matches, problem = list(channels), "choose a channel with --channel"
    if wanted is not None:
        text = wanted.strip("/ ").removesuffix("!values").lower()
        plane = {"h": "H", "x": "H", "v": "V", "y": "V"}.get(text)
        matches = (
            [channel for channel in channels if channel.name == wanted]
            or [channel for channel in channels if channel.name.lower() == text]
            or [
                channel
                for channel in channels
                if (channel.plane == plane if plane else text in channel.name.lower())
            ]
        )
        problem = f"{len(matches) or 'no'} channels match {wanted!r}"
    if len(matches) == 1:
        return matches[0]
    names = [channel.name for channel in matches or channels]
    more = f", and {len(names) - LISTED_CHANNELS} more" if len(names) > LISTED_CHANNELS else ""
    raise InputError(f"{problem}; it has: {', '.join(names[:LISTED_CHANNELS])}{more}")
