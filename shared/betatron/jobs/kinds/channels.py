from typing import Annotated

from pydantic import BaseModel, Field

from betatron.jobs.kind import Input, Kind, Params, Stage


class ChannelsParams(Params):
    """List the channels of a recording, which `tune` can choose from."""

    file: Annotated[str, Input()] = Field(description="Turn-by-turn data or spectra.")


class ChannelListing(BaseModel):
    name: str
    shape: list[int] = Field(description="Samples; or frames, and samples in each.")


class ChannelsSummary(BaseModel):
    channels: list[ChannelListing]


CHANNELS = Kind(
    "channels",
    ChannelsParams,
    ChannelsSummary,
    lambda _: [Stage("read", "inference", "betatron.inference.channels:read")],
    example="example/planes.h5",
    positional="file",
)
