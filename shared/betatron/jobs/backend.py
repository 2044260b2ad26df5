"""The connections that the API and every worker need."""

from functools import cached_property

from sqlalchemy.orm import sessionmaker

from betatron.jobs.broker import Broker
from betatron.settings import Settings
from betatron.store.contents.artifacts import Artifacts
from betatron.store.contents.url import open_artifacts
from betatron.store.database import connect


class Backend:
    """The database, the broker and the artifact store. Make one in each process, after any fork."""

    def __init__(self, settings: Settings, pre_ping: bool = True) -> None:
        self.settings = settings
        self.engine = connect(settings.database_url, pre_ping)
        # For a lone statement: it saves the round trips of BEGIN and COMMIT.
        self.autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.broker = Broker(settings.broker_url)

    @cached_property
    def artifacts(self) -> Artifacts:
        return open_artifacts(self.settings.artifact_url)
