"""Workers that share only the database, the broker and an S3 server."""

import os
import shutil
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from betatron.cli.stack import BETATRON
from betatron.errors import NotFoundError
from betatron.store.contents import s3
from betatron.store.contents.artifacts import Stored, StoreError
from betatron.store.contents.url import open_artifacts
from tests.support.servers import wait_for
from tests.support.service import journal, running_service, started, undisturbed


@pytest.fixture(params=["folder", "s3"])
def artifacts(request, tmp_path):
    in_folder = request.param == "folder"
    return open_artifacts((tmp_path / "a b").as_uri() if in_folder else request.getfixturevalue("s3_url"))


@pytest.mark.parametrize("size", [0, 10, s3.PART_BYTES + 1])
def test_a_store_keeps_places_and_deletes_files(artifacts, tmp_path, size):
    content = os.urandom(size)
    file, sibling = (
        artifacts.put(key, "name", [content[:5], content[5:]]) for key in ("a/1.1/0", "a/1.10/0")
    )
    assert (file.size, b"".join(artifacts.read(file))) == (size, content)
    artifacts.place({tmp_path / "placed": file}, tmp_path)
    assert (tmp_path / "placed").read_bytes() == content

    for _ in range(2):
        artifacts.delete("a/1.1")
    assert b"".join(artifacts.read(sibling)) == content
    artifacts.delete(sibling.key)
    for gone in (file, sibling):
        with pytest.raises(NotFoundError, match="name is not in the artifact store"):
            list(artifacts.read(Stored("name", gone.key, 1, "")))


def test_a_download_from_s3_is_cached_up_to_a_limit(s3_url, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "CACHE_BYTES", 2 * s3.PART_BYTES + 2)
    artifacts, cache = open_artifacts(s3_url), tmp_path / "cache"
    cache.mkdir()
    files = [artifacts.put(f"cached/{n}", "name", [bytes([n]) * (s3.PART_BYTES + 1)]) for n in range(3)]
    for number, file in enumerate(files):
        artifacts.place({tmp_path / str(number): file}, cache)
    artifacts.delete("cached")
    artifacts.place({tmp_path / "again": files[2]}, cache)
    assert (tmp_path / "again").read_bytes()[-1] == 2
    assert {path.name for path in cache.iterdir()} == {file.sha256 for file in files[1:]}


def test_a_plain_http_endpoint_may_come_from_the_environment(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", dict(parse_qsl(urlsplit(s3_url).query))["endpoint"])
    artifacts = open_artifacts(s3_url.partition("?")[0])
    assert list(artifacts.read(artifacts.put("plain/0", "name", [b"1"]))) == [b"1"]


def test_a_wrong_secret_is_one_message(s3_url):
    with pytest.raises(StoreError, match="the artifact store failed"):
        open_artifacts(s3_url.replace("s3cret", "wrong")).put("denied", "name", [b"1"])


def test_workers_with_disks_of_their_own_join_and_leave_mid_job(s3_url, postgres, tmp_path, gate):
    urls = {"database_url": postgres.new_database(), "artifact_url": s3_url}
    (tmp_path / "api").mkdir()
    with running_service(tmp_path / "api", workers=(), lease_seconds=4, **urls) as service:

        def join(name):
            (disk := tmp_path / name).mkdir()
            elsewhere = ["env", "-C", disk, "-u", "BETATRON_API_KEY", f"TMPDIR={disk}", f"HOME={disk}"]
            service.stack.commands[name] = [*elsewhere, *BETATRON, "worker", "evaluation"]
            service.stack.start(name)

        job_id = service.drill(steps=6, size=1000, source=service.upload("in", b"abc"), folder=gate, held=2)
        join("first")
        started(gate, 3)
        join("second")
        started(gate, 4)
        assert len(service.get("workers")["workers"]) == 2
        service.stack.kill("first")
        shutil.rmtree(tmp_path / "first")
        (gate / "go").touch()

        service.ended(job_id)
        assert service.download(job_id) == undisturbed(steps=6, size=1000)
        assert sorted(index for index, _ in journal(gate)) == [0, 1, 2, 2, 3, 4, 5]
        assert len({step["worker"] for step in service.steps(job_id)}) == 2
        assert not list(Path(tmp_path / "api").glob("artifacts/*"))

        service.http.delete(f"jobs/{job_id}").raise_for_status()
        wait_for(lambda: not open_artifacts(s3_url)._store.list(job_id).collect())
