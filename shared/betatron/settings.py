"""The `BETATRON_*` environment variables."""

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    """What the API and the workers share. `betatron up` sets these for the processes that it starts."""

    model_config = SettingsConfigDict(env_prefix="BETATRON_", env_ignore_empty=True)

    database_url: str = Field(description="SQLAlchemy URL: SQLite or PostgreSQL.")
    broker_url: str = Field(description="Redis URL.")
    artifact_url: str = Field(description="file:// or s3:// URL under which files are kept.")
    api_key: SecretStr | None = None
    lease_seconds: float = Field(15, gt=0, description="Silence after which a worker's step is requeued.")
    max_upload_bytes: int = 8 << 30
