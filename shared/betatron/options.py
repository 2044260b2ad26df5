"""What the options of every job share, whether they come from Python, the command or HTTP."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from betatron.errors import InputError, describe


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, options: dict[str, Any]) -> Self:
        """From a library call's keywords. A bad one is an `InputError` that names it."""
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError(describe(error)) from None


@dataclass(frozen=True)
class Input:
    """Marks a `str` or `list[str]` parameter that names a file or folder: `Annotated[str, Input()]`.

    On the command line it is a path. Over HTTP it is the id of an upload, or the id or name of what
    an earlier job made, optionally followed by `/` and a path inside it. A handler always gets a
    local path. The `built_in` names pass through unchanged.
    """

    built_in: tuple[str, ...] = ()
