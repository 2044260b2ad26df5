"""The `BETATRON_*` environment variables."""

from typing import Annotated

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from betatron.errors import BetatronError
from betatron.options import matching


class Settings(BaseSettings):
    """What the API and the workers share. `betatron up` sets these for the processes that it starts."""

    model_config = SettingsConfigDict(env_prefix="BETATRON_", env_ignore_empty=True)

    database_url: Annotated[str, matching("^(sqlite|postgresql)", "give a postgresql:// or sqlite:// URL")]
    broker_url: Annotated[str, matching("^rediss?://", "give a redis:// or rediss:// URL")]
    artifact_url: Annotated[str, matching("^(file|s3)://", "give a file:// or s3:// URL")]
    api_key: SecretStr | None = None
    lease_seconds: float = Field(15, gt=0, description="Silence after which a worker's step is requeued.")
    max_upload_bytes: int = Field(8 << 30, gt=0)
    max_queued_steps: int = Field(100_000, gt=0, description="Unfinished steps of all jobs together.")


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (f"BETATRON_{str(one['loc'][0]).upper()}: {one['msg']}" for one in error.errors())
        raise BetatronError("; ".join(problems)) from None
