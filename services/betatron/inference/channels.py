from betatron.jobs.kind import Step
from betatron.jobs.kinds.channels import ChannelListing, ChannelsParams, ChannelsSummary
from betatron.manifest import write_summary
from betatron.recordings.choosing import list_channels


def read(params: ChannelsParams, step: Step) -> None:
    found = [ChannelListing(name=one.name, shape=list(one.shape)) for one in list_channels(params.file)]
    write_summary(step.out, ChannelsSummary(channels=found))
