"""What the options of every job share, whether they come from Python, the command or HTTP."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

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


def matching(pattern: str, advice: str) -> GetPydanticSchema:
    """For `Annotated[str, ...]`: text must match `pattern`, and otherwise the user reads `advice`."""

    def schema(source: Any, handler: Any) -> Any:
        checked = core_schema.custom_error_schema(
            core_schema.str_schema(pattern=pattern), "wrong_form", custom_error_message=advice
        )
        text = handler(source)
        return core_schema.chain_schema(
            [text, checked], metadata={"pydantic_js_updates": {"pattern": pattern}}
        )

    return GetPydanticSchema(schema)


@dataclass(frozen=True)
class Input:
    """Marks a `str` or `list[str]` parameter that names a file or folder: `Annotated[str, Input()]`.

    On the command line it is a path. Over HTTP it is the id of an upload, or the id or name of what
    an earlier job made, optionally followed by `/` and a path inside it. A handler always gets a
    local path. The `built_in` names pass through unchanged.
    """

    built_in: tuple[str, ...] = ()
