"""The `BETATRON_*` environment variables."""

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from betatron.errors import BetatronError


class Settings(BaseSettings):
    """What the API and the workers share. `betatron up` sets these for the processes that it starts."""

    model_config = SettingsConfigDict(env_prefix="BETATRON_", env_ignore_empty=True)

    database_url: str = Field(pattern="^(sqlite|postgresql)", description="SQLAlchemy URL.")
    broker_url: str = Field(pattern="^rediss?://")
    artifact_url: str = Field(pattern="^(file|s3)://", description="Where files are kept.")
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
