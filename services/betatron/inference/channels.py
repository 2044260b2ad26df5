from betatron.jobs.kind import SUMMARY, Step
from betatron.jobs.kinds.channels import ChannelListing, ChannelsParams, ChannelsSummary
from betatron.recordings.choosing import list_channels


def read(params: ChannelsParams, step: Step) -> None:
    found = [ChannelListing(name=one.name, shape=list(one.shape)) for one in list_channels(params.file)]
    (step.out / SUMMARY).write_text(ChannelsSummary(channels=found).model_dump_json(indent=2))
