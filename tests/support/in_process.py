"""The API and a pool process's runner in the test's own process, on a real database and Redis."""

import io
from contextlib import contextmanager

from sqlalchemy import select

from betatron.api.app import create_app
from betatron.cli.stack import configure
from betatron.files.out_folder import files_in
from betatron.jobs.backend import Backend
from betatron.jobs.execution import Runner
from betatron.jobs.workspace import Workspace
from betatron.settings import Settings
from betatron.store.schema import migrate
from betatron.store.tables import StepRow
from tests.support.servers import wait_for


class InProcess:
    """Nothing runs or sweeps unless the test says so."""

    def __init__(self, backend, folder):
        self.backend, self.app = backend, create_app(backend)
        self.runner = Runner(backend, Workspace(folder / "workspace"), "here")
        self.http = self.app.test_client()
        self.key = backend.settings.api_key.get_secret_value()
        self.http.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {self.key}"

    def call(self, method, address, **options):
        answer = self.http.open(f"/api/v1/{address}", method=method, **options)
        assert answer.status_code < 300, answer.text
        return answer

    def upload(self, path):
        return self.call("POST", "uploads", data={"file": (path.open("rb"), path.name)}).json["id"]

    def upload_folder(self, files):
        """`files` maps paths to contents."""
        parts = [(io.BytesIO(content), path) for path, content in files.items()]
        return self.call("POST", "uploads", data={"file": parts}).json["id"]

    def items(self, address, **query):
        """A whole listing, across its pages."""
        page = self.call("GET", address, query_string=query).json
        more = page["next_cursor"] and self.items(address, **query | {"cursor": page["next_cursor"]})
        return page["items"] + (more or [])

    def stored_sizes(self, owner_id=""):
        """Of the files in the artifact store."""
        artifacts = self.backend.artifacts
        if hasattr(artifacts, "root"):
            return [path.stat().st_size for path in files_in(artifacts.root / owner_id)]
        return [entry["size"] for entry in artifacts._store.list(owner_id or None).collect()]

    def submit(self, kind, params, **about):
        return self.call("POST", "jobs", json={"kind": kind, "params": params, **about}).json["id"]

    def queued(self, job_id):
        with self.backend.sessions() as session:
            return session.scalars(select(StepRow.id).filter_by(job_id=job_id, state="queued")).all()

    def run(self, kind, params, **about):
        return self.complete(self.submit(kind, params, **about))

    def complete(self, job_id):
        while step_ids := self.queued(job_id):
            self.runner.run(step_ids[0])
        job = self.call("GET", f"jobs/{job_id}").json
        assert job["state"] == "succeeded", job["error"]
        return job


@contextmanager
def in_process(folder, database_url, artifact_url=None):
    stack = configure(folder, port=0)
    settings = {name.removeprefix("BETATRON_").lower(): value for name, value in stack.environment.items()}
    given = {"database_url": database_url, "artifact_url": artifact_url}
    backend = Backend(Settings(**settings | {name: url for name, url in given.items() if url}))
    migrate(backend.engine)
    stack.start("redis")
    try:
        wait_for(lambda: "Ready to accept" in (stack.logs / "redis.log").read_text())
        yield InProcess(backend, folder)
    finally:
        backend.engine.dispose()
        stack.stop(["redis"])
