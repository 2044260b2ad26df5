from betatron.jobs.kind import SUMMARY, Step
from betatron.jobs.kinds.channels import ChannelsParams, ChannelsSummary, ChannelSummary
from betatron.tune.channels import list_channels


def read(params: ChannelsParams, step: Step) -> None:
    found = [ChannelSummary(name=one.name, shape=list(one.shape)) for one in list_channels(params.file)]
    (step.out / SUMMARY).write_text(ChannelsSummary(channels=found).model_dump_json(indent=2))
