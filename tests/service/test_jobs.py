"""What users do over HTTP, on real Redis, with SQLite and with PostgreSQL."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from betatron.jobs.local import usable_cores
from tests.support.servers import wait_for
from tests.support.service import as_json, is_gone, journal, started, undisturbed


def test_upload_submit_follow_and_download(service, gate):
    upload = service.upload("turns.bin", b"12345")
    job_id = service.drill(steps=3, seed=7, size=1000, source=upload, folder=gate, held=1)
    wait_for(lambda: service.get(f"jobs/{job_id}")["progress"] == 1.5 / 4)
    job = service.get(f"jobs/{job_id}", wait=0.05)
    assert (job["state"], job["steps_done"], job["message"]) == ("running", 1, "half way")
    assert [step["state"] for step in service.steps(job_id)] == ["done", "running", "queued", "waiting"]
    (gate / "go").touch()

    job = service.ended(job_id)
    expected = undisturbed(steps=3, seed=7, size=1000)
    assert service.download(job_id) == expected
    assert job["summary"] == json.loads(expected["summary.json"])
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert "draw 2: read 5 bytes" in service.log(job_id)
    for file in service.get(f"results/{job_id}")["files"]:
        content = service.http.get(f"results/{job_id}/files/{file['path']}").content
        assert (content, file["sha256"]) == (expected[file["path"]], hashlib.sha256(content).hexdigest())
    # What only passed between the stages is freed.
    wait_for(lambda: len(service.stored(job_id)) == len(expected))


def test_a_result_records_its_origin_and_can_be_rerun(service):
    upload = service.upload("turns.bin", b"abc")
    first = service.ended(service.drill({"name": "origin", "labels": {"beam": 1}}, seed=3, source=upload))
    sha256 = hashlib.sha256(b"abc").hexdigest()
    assert first["inputs"] == [{"id": upload, "type": "upload", "name": "turns.bin", "sha256": sha256}]
    assert first["params"]["seed"] == 3
    assert {"betatron", "python", "numpy"} <= first["versions"].keys()

    child = service.ended(service.drill(source="origin/numbers.txt"))
    assert child["params"]["source"] == f"{first['id']}/numbers.txt"
    assert [parent["id"] for parent in service.get(f"results/{child['id']}")["parents"]] == [first["id"]]
    assert service.get("results/origin")["used_by"] == [child["id"]]

    same = service.ended(service.post(f"jobs/{first['id']}/rerun", {})["id"])
    other = service.ended(service.post(f"jobs/{first['id']}/rerun", {"params": {"seed": 4}})["id"])
    assert (same["rerun_of"], same["labels"]) == (first["id"], {"beam": "1"})
    hashes = [service.get(f"results/{job['id']}")["sha256"] for job in (first, same, other)]
    assert hashes[0] == hashes[1] != hashes[2]


def test_deleting_refuses_what_is_needed_and_frees_the_space(service, gate):
    upload = service.upload("turns.bin", b"abc")
    job_id = service.drill({"name": "doomed", "tags": ["doomed"]}, source=upload, folder=gate)
    assert "cancel it first" in service.http.delete(f"jobs/{job_id}").json()["message"]
    (gate / "go").touch()
    service.ended(job_id)
    refusal = service.http.delete(f"uploads/{upload}")
    assert (refusal.status_code, job_id in refusal.json()["message"]) == (409, True)
    assert service.http.delete("results/doomed").status_code == 422
    assert service.stored(job_id) and service.stored(upload)

    assert service.http.delete(f"results/{job_id}").status_code == 204
    assert service.http.delete(f"uploads/{upload}").status_code == 204
    for address in (f"jobs/{job_id}", f"results/{job_id}", f"uploads/{upload}"):
        assert service.http.get(address).status_code == 404
    assert service.get("jobs", tag="doomed")["items"] == []
    wait_for(lambda: not (service.stored(job_id) or service.stored(upload)))


def test_one_idempotency_key_is_one_job(service):
    body, headers = {"kind": "nothing", "params": {}, "name": "once"}, {"Idempotency-Key": "k1"}
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: service.post("jobs", body, headers=headers)["id"], range(8)))
    assert ids == {job["id"] for job in service.get("jobs", name="once")["items"]}
    assert len(ids) == 1
    assert service.http.post("jobs", json=body | {"name": "twice"}, headers=headers).status_code == 409


@pytest.mark.parametrize(("trouble", "ending"), [("madx", "cancelled"), ("child", "failed")])
def test_cancel_and_time_limit_end_a_steps_children(service, gate, trouble, ending):
    job_id = service.drill({"time_limit": 2} if ending == "failed" else {}, folder=gate, trouble=trouble)
    process = started(gate)
    wait_for((gate / "ready").exists)
    children = process.children(recursive=True)
    assert children
    if ending == "cancelled":
        assert service.post(f"jobs/{job_id}/cancel")["state"] == "cancelled"
    else:
        assert "time limit" in service.ended(job_id, "failed")["error"]
    wait_for(lambda: all(map(is_gone, [process, *children])))
    assert f"no files, since it is {ending}" in service.http.get(f"results/{job_id}").json()["message"]


@pytest.mark.parametrize(
    ("trouble", "cause"), [("raise", "ZeroDivisionError: on purpose"), ("segfault", "SIGSEGV")]
)
def test_a_step_that_always_crashes_fails_its_job_which_can_be_retried(service, gate, trouble, cause):
    job_id = service.drill(steps=3, folder=gate, held=2, trouble=trouble)
    error = service.ended(job_id, "failed")["error"]
    assert cause in error and "tried 4 times" in error
    files = set(re.findall(r'File "(.*?)"', service.log(job_id)))
    assert ({"betatron/jobs/kind.py", "tests/support/drills.py"} <= files) == (trouble == "raise")
    assert not [file for file in files if file.startswith("/")]
    assert service.http.post(f"jobs/{job_id}/cancel").status_code == 409

    (gate / "go").touch()
    assert service.post(f"jobs/{job_id}/retry")["error"] is None
    service.ended(job_id)
    assert [index for index, _ in journal(gate)] == [0, 1, 2, 2, 2, 2, 2]
    assert service.download(job_id) == undisturbed(steps=3)
    assert service.http.post(f"jobs/{job_id}/retry").status_code == 409


def test_bad_input_fails_at_once_and_names_the_users_file(service, gate):
    job_id = service.drill(source=service.upload("mine.txt", b"?"), folder=gate, trouble="refuse")
    assert service.ended(job_id, "failed")["error"].startswith("mine.txt: no good")
    assert len(journal(gate)) == 1


def test_a_small_job_overtakes_a_large_one(service, gate):
    large = service.drill(steps=500, seconds=0.2, folder=gate)
    started(gate)
    small = service.drill(steps=3)
    (gate / "go").touch()
    service.ended(small)
    assert service.post(f"jobs/{large}/cancel")["steps_done"] < 100
    finished = max(step["finished_at"] for step in service.steps(small))
    assert sum(step["finished_at"] < finished for step in service.steps(large, state="done")) <= 3


def test_jobs_are_filtered_sorted_and_paged(service):
    def found(**query):
        ids, query = [], query | {"tag": ["found", *query.get("tag", [])], "limit": 2}
        while True:
            page = service.get("jobs", **query)
            ids += [order.index(job["id"]) for job in page["items"]]
            if not page["next_cursor"]:
                return ids
            query["cursor"] = page["next_cursor"]

    about = [{"name": f"Fill 90{n}%", "tags": ["found"], "labels": {"beam": n % 2 + 1}} for n in range(5)]
    jobs = [service.ended(service.drill(one, steps=3 - n % 3, seed=n)) for n, one in enumerate(about)]
    order = [job["id"] for job in jobs]
    assert found() == [4, 3, 2, 1, 0]
    assert found(sort="created", label="beam=1") == [0, 2, 4]
    assert found(since=jobs[1]["created_at"], until=jobs[3]["created_at"]) == [2, 1]
    assert found(kind="drill", state=["failed", "succeeded"], search="fill 903%") == [3]
    assert found(search="9%3") == found(kind="tune") == found(state="queued") == []
    assert found(metric=["steps>1", "steps<=2"]) == [4, 1]
    assert found(sort="-name") == [4, 3, 2, 1, 0]
    assert found(sort="-steps") == [3, 0, 4, 1, 2]
    assert found(sort="first", metric="first>=0") == sorted(
        range(5), key=lambda n: jobs[n]["summary"]["first"]
    )

    changed = service.http.patch(f"jobs/{order[0]}", json={"name": "best", "tags": ["found", "good"]}).json()
    assert (changed["name"], changed["labels"]) == ("best", {"beam": "1"})
    assert found(tag=["good"]) == found(name="best") == [0]
    assert service.get("results/best")["id"] == order[0]


def test_keys_are_named_limited_revocable_and_stored_hashed(service):
    reader, writer = (service.post("keys", {"name": name, "access": name}) for name in ("read", "write"))
    reading, writing = service.as_key(reader["key"]), service.as_key(writer["key"])
    body = {"kind": "nothing", "params": {}}
    assert writing.post("jobs", json=body).json()["submitted_by"] == "write"
    assert reading.get("keys/current").json() == {"name": "read", "access": "read"}
    assert reading.get("jobs").status_code == 200
    assert reading.post("jobs", json=body).status_code == writing.get("keys").status_code == 403
    assert service.http.post("keys", json={"name": "read", "access": "write"}).status_code == 409
    assert reader["key"] not in service.http.get("keys").text + (service.stack.logs / "api.log").read_text()

    assert service.http.delete("keys/read").status_code == 204
    for refused in (reading, service.as_key(None), service.as_key("wrong")):
        assert refused.get("jobs").status_code == 401


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"kind": "tunes", "params": {}}, 422, "no job kind 'tunes'"),
        ({"kind": "drill", "params": {"steps": "many"}}, 422, "steps"),
        ({"kind": "drill", "params": {}, "labels": {"a=b": "c"}}, 422, "labels"),
        ({"kind": "drill", "params": {}, "name": "a\0"}, 422, "name"),
        ({"kind": "drill", "params": {"source": __file__}}, 422, "upload the file first"),
        ({"kind": "drill", "params": {"source": "origin/../x"}}, 422, "upload the file first"),
        ({"kind": "drill", "params": {"source": "file:///turns.npy"}}, 422, "upload the file first"),
        ({"kind": "drill", "params": {"steps": 10**12}}, 422, "the limit is 10,000"),
        ({"kind": "drill", "params": {"steps": 5000}}, 429, "the queue is full"),
        ({"kind": "drill", "params": {"folder": "x" * (2 << 20)}}, 413, "limit"),
        ("{", 400, "JSON"),
        ("[" * 100_000, 422, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_submission_is_refused_with_its_cause(service, body, status, cause):
    answer = service.http.post("jobs", content=body if isinstance(body, str) else json.dumps(body))
    assert (answer.status_code, list(answer.json())) == (status, ["message", "detail"])
    assert cause in answer.json()["message"]


@pytest.mark.parametrize("names", [["../up"], ["/root"], ["a", "a"], ["a", "a/b"], ["a/b", "a"], ["x" * 300]])
def test_a_bad_upload_is_refused_and_leaves_nothing(service, names):
    before = service.get("uploads")
    answer = service.http.post("uploads", files=[("file", (name, b"1")) for name in names])
    assert answer.status_code == 422
    assert service.get("uploads") == before


def test_an_upload_past_the_limit_or_cut_short_frees_its_space(service):
    def body(megabytes):
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="big"\r\n\r\n'
        yield from [bytes(1 << 20)] * megabytes

    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert service.http.post("uploads", content=body(31), headers=headers).status_code == 413
    assert "cut short" in service.http.post("uploads", content=body(2), headers=headers).json()["message"]
    wait_for(lambda: all(file.stat().st_size < 1 << 20 for file in service.stored("")))


def test_operators_see_workers_queues_metrics_and_json_logs(service, gate):
    job_id = service.post("jobs", {"kind": "drill", "params": as_json({"steps": 3, "folder": gate})})["id"]
    started(gate)
    wait_for(lambda: service.is_listed("evaluation"))
    fleet = service.get("workers")
    assert [(worker["service"], worker["running"]) for worker in fleet["workers"]] == [
        ("evaluation", [job_id])
    ]
    assert {"name": "evaluation", "queued": 2, "running": 1, "workers": 1} in fleet["queues"]

    families = text_string_to_metric_families(service.http.get(f"{service.stack.url}/metrics").text)
    samples = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert samples["betatron_steps", "evaluation", "queued"] == 2
    assert samples["betatron_jobs", "running"] == 1
    assert samples["betatron_http_request_seconds_count", "jobs.submit_job", "202"] >= 1

    (gate / "go").touch()
    service.ended(job_id)
    for name in ("api", "evaluation"):
        path = service.stack.logs / f"{name}.log"
        wait_for(path.read_text)
        assert all(json.loads(line)["time"] for line in path.read_text().splitlines())


def test_a_step_gets_its_threads_or_the_cores_that_are_idle(service, gate):
    def threads(queue):
        return service.post("jobs?wait=60", {"kind": "threads", "params": {"queue": queue}})["summary"]

    service.add_worker("fixed", "training")
    service.add_worker("sharing", "simulation", "--shared-cores", "2")
    try:
        assert threads("training") == {"blas": 1, "numba": 1, "tensorflow": 1}
        assert threads("spectra")["blas"] == min(2, usable_cores())
        busy = service.drill(folder=gate)
        started(gate)
        assert threads("spectra")["blas"] == 1
        service.post(f"jobs/{busy}/cancel")
    finally:
        service.stack.stop(["fixed", "sharing"])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_idle_worker_gives_back_what_a_step_left_in_memory(service):
    job = service.post("jobs?wait=60", {"kind": "hoard", "params": {"size": 200 << 20}})
    process = psutil.Process(job["summary"]["pid"])
    wait_for(lambda: is_gone(process))
    service.ended(service.drill())


def test_input_past_the_limits_is_refused_within_a_memory_cap(service):
    def flood(start):
        yield start
        yield from [b"x" * (1 << 20)] * 500

    api = service.tree("api")[1]
    before = api.rlimit(psutil.RLIMIT_DATA)
    api.rlimit(psutil.RLIMIT_DATA, (api.memory_info().data + (100 << 20), before[1]))
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="big"'
    try:
        assert service.http.post("jobs", content=flood(b'{"kind": "')).status_code == 413
        assert (
            service.http.post("uploads", content=flood(part + b"\r\n\r\n"), headers=form).status_code == 413
        )
        assert service.http.post("uploads", content=flood(part), headers=form).status_code == 422
        assert (
            service.http.post("jobs", json={"kind": "drill", "params": {"steps": 10**9}}).status_code == 422
        )
    finally:
        api.rlimit(psutil.RLIMIT_DATA, before)
    assert api.is_running()
