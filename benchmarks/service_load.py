"""2,000 submissions from 50 clients at once, and the API's memory during a 2 GB upload."""

import hashlib
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles

from benchmarks.service_support import on_postgres, verdict

CLIENTS, SUBMISSIONS = 50, 2000


def submit_many(service):
    def client(number):
        # Plain requests: a refusal is counted, not retried.
        http, answers = service.as_key(service.stack.key), []
        for _ in range(SUBMISSIONS // CLIENTS):
            answers.append(
                http.post("jobs", json={"kind": "nothing", "params": {}, "labels": {"client": number}})
            )
        return answers

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        answers = [answer for some in pool.map(client, range(CLIENTS)) for answer in some]
    submitted = time.perf_counter() - start
    accepted = {answer.json()["id"] for answer in answers if answer.status_code == 202}
    while active := service.get("jobs", state=["queued", "running"], limit=1)["items"]:
        service.get(f"jobs/{active[0]['id']}", wait=60)
    finished = time.perf_counter() - start
    pages = (service.get("jobs", state="succeeded", label=f"client={number}") for number in range(CLIENTS))
    succeeded = accepted & {job["id"] for page in pages for job in page["items"]}
    p99 = quantiles((answer.elapsed.total_seconds() for answer in answers), n=100)[-1]
    print(f"{SUBMISSIONS:,} submissions from {CLIENTS} clients: {verdict(len(succeeded) == SUBMISSIONS)}")
    print(f"  {len(accepted):,} accepted in {submitted:.1f} s (p99 {p99:.2f} s)")
    print(f"  {len(succeeded):,} succeeded after {finished:.1f} s, on one pool process")


def upload(service, megabytes):
    """The API's peak resident memory in MB afterwards."""
    block, digest = os.urandom(1_000_000), hashlib.sha256()

    def body():
        yield b'--boundary\r\nContent-Disposition: form-data; name="file"; filename="large"\r\n\r\n'
        for _ in range(megabytes):
            digest.update(block)
            yield block
        yield b"\r\n--boundary--\r\n"

    start = time.perf_counter()
    stored = service.post(
        "uploads", content=body(), headers={"Content-Type": "multipart/form-data; boundary=boundary"}
    )
    assert stored["sha256"] == digest.hexdigest()
    status = Path(f"/proc/{service.tree('api')[1].pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1e3
    print(f"  {megabytes:5,} MB in {time.perf_counter() - start:4.1f} s: peak {peak:.0f} MB")
    return peak


def main():
    with on_postgres() as (service, _):
        print("The API's memory during uploads:")
        small, large = upload(service, 20), upload(service, 2000)
        print(f"  growth {large - small:.0f} MB (target: constant) {verdict(large - small < 20)}")
        submit_many(service)


if __name__ == "__main__":
    main()
