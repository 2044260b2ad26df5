"""What the commands that talk to a server share."""

import re
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from betatron.errors import InputError

if TYPE_CHECKING:
    from betatron.client import Client

ON_A_SERVER = Group("On a server", sort_key=2)

Server = Annotated[
    str | None, Parameter(help="The server's URL. The key is BETATRON_API_KEY.", env_var="BETATRON_SERVER")
]
Search = Annotated[
    str | None, Parameter(help='Words, tags, labels and numbers: "ramp, fill=9003, tune>0.28".')
]
Limit = Annotated[int, Parameter(help="The most to list.")]
Tags = Annotated[list[str] | None, Parameter(name="--tag", help="Only those with this tag.")]
Labels = Annotated[list[str] | None, Parameter(name="--label", help="Only those with this label, as beam=1.")]
Since = Annotated[str | None, Parameter(help="The earliest time, as 2026-05-01T08:00; UTC unless it says.")]
Until = Annotated[str | None, Parameter(help="The latest time.")]


def connect(server: str | None) -> "Client":
    from betatron.client import Client

    return Client(server)


def split_pairs(pairs: list[str] | None) -> dict[str, str]:
    """From ["beam=1"] to {"beam": "1"}."""
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"expected NAME=VALUE, such as beam=1, not {pair!r}")
    return {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs or [])}


def split_labels(options: list[str] | None) -> dict[str, str]:
    """As `split_pairs`, where one option may also hold several: "fill=9003, beam=1"."""
    return split_pairs([pair for text in options or [] for pair in re.split(r",(?=\s*[\w.-]+\s*=)", text)])


def label_filters(options: list[str] | None) -> list[str]:
    return [f"{name}={value}" for name, value in split_labels(options).items()]
