"""The connections that the API and every worker need."""

from sqlalchemy.orm import sessionmaker

from betatron.jobs.broker import Broker
from betatron.settings import Settings
from betatron.store.artifacts import Artifacts
from betatron.store.database import connect


class Backend:
    """Make one in each process, after any fork."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = connect(settings.database_url)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.artifacts = Artifacts(settings.artifact_url)
        self.broker = Broker(settings.broker_url)
