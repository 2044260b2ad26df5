"""Finding what the lists show, in one syntax, and choosing stored inputs."""

import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from betatron.jobs.kinds import all_kinds
from tests.support import drills

JOBS = {
    "ramp": {
        "name": "Ramp of Béatrice",
        "tags": ["machine development"],
        "labels": {"fill": 9003, "beam": 1},
    },
    "noted": {"name": "second", "tags": ["md"], "labels": {"fill": 9004, "note": "after the ramp"}},
    "unnamed": {"labels": {"fill": "none", "beam": 2}},
}


@pytest.fixture(scope="module")
def jobs(here):
    """The key of each job, by its id."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(all_kinds(), "drill", drills.DRILL)
        source = here.upload_folder({"turns 7.bin": b"1"})
        yield {
            here.run("drill", {"steps": steps, "size": 10**steps, "source": source}, **about)["id"]: key
            for steps, (key, about) in enumerate(JOBS.items(), start=1)
        }


@pytest.mark.parametrize("collection", ["jobs", "results"])
def test_one_syntax_finds_what_the_lists_show(here, jobs, collection):
    for search, expected in {
        "fill=9003, beam=1": "ramp",
        "Fill = 9003 beam=1": "ramp",
        "fill=9003, beam=2": "",
        "fill=900": "",
        "fill>9003": "noted",
        "BÉATRICE ramp": "ramp",
        "machine development": "ramp",
        "#Machine Development": "ramp",
        "#machine": "",
        "#md second": "noted",
        "note=after the ramp": "noted",
        'note="after the ramp" fill=9004': "noted",
        "beam=1 ramp": "ramp",
        "drill turns 7.bin, beam=2": "unnamed",
        "steps>=2, steps<300%": "noted",
        "steps=3": "unnamed",
        "kind=drill state=succeeded fill=": "unnamed noted ramp",
        "%": "",
    }.items():
        assert [jobs[one["id"]] for one in here.items(collection, q=search)] == expected.split(), search


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from([*'#=<>,"%\\ ', "fill", "tune", "method", "1e999", "9003", "ß"])).map("".join)
)
def test_any_search_is_answered_or_refused_in_words(here, jobs, search):
    for address in ("jobs", "results", "inputs", "streams", "history/tunes", "history/magnets"):
        answer = here.http.get(f"/api/v1/{address}", query_string={"q": search})
        assert answer.status_code == 200 or re.search("needs a number|at most", answer.json["message"])


def test_lists_sort_by_value_across_pages(here, jobs):
    def order(collection, sort):
        return " ".join(jobs[one["id"]] for one in here.items(collection, sort=sort, limit=1, q="kind=drill"))

    assert order("results", "-size") == order("jobs", "-state") == "unnamed noted ramp"
    assert order("results", "title") == order("jobs", "title") == "unnamed ramp noted"
    assert sorted(order("jobs", "duration").split()) == sorted(JOBS)


def test_inputs_are_told_apart_by_their_content(here, jobs):
    def details(source):
        job = here.call("POST", "jobs", json={"kind": "drill", "params": {"source": source}}).json
        here.call("POST", f"jobs/{job['id']}/cancel")
        here.call("DELETE", f"jobs/{job['id']}")
        return job["input_details"]["source"][0]

    first, other_year, renamed = (
        details(here.upload_folder({f"{folder}/x.tfs": content}) + inside)
        for folder, content, inside in (
            ("b1", b"2017", ""),
            ("b1", b"2018", ""),
            ("all/old", b"2017", "/old"),
        )
    )
    assert (first["name"], other_year["name"], renamed["name"]) == ("b1", "b1", "all/old")
    assert first["fingerprint"] == renamed["fingerprint"] != other_year["fingerprint"]


def test_what_fits_a_parameter_is_offered_down_to_the_files_inside_results(here, collider_case):
    def offered(kind, param, **query):
        return {
            one["name"]: one["reference"] for one in here.items("inputs", kind=kind, param=param, **query)
        }

    measurement = {f"May/b1/{path.name}": path.read_bytes() for path in (collider_case[0] / "b1").iterdir()}
    here.upload_folder(measurement)
    here.run("simulate.beam", {"fills": 2, "frames": 10}, name="fills")
    (measured,) = offered("magnets", "measurement", limit=1).items()
    fit = here.run("magnets", {"model": ["collider"], "measurement": [measured[1]]}, labels={"year": 2018})
    assert (measured[0], fit["title"]) == ("May/b1", "Magnets May/b1 with collider")
    assert "magnets/correction/changeparameters_iter_correct.madx" in offered(
        "magnets", "applied", q="year=2018"
    )
    assert list(offered("tune", "file", q="fills")) == ["fills/fill0.npy", "fills/fill1.npy"]
    (fill,) = offered("tune", "file", q="fill1").values()
    assert here.run("channels", {"file": fill})["title"] == "Channels fills/fill1.npy"
    assert offered("train.ridge", "dataset") == {}


def test_messages_speak_the_users_words(here, jobs):
    job_id = next(iter(jobs))
    log = [entry["message"] for entry in here.items(f"jobs/{job_id}/log")]
    assert "draw 0: from turns 7.bin, into numbers.txt" in log
    source = here.call("GET", f"jobs/{job_id}").json["params"]["source"]
    assert "“Ramp of Béatrice”" in here.http.delete(f"/api/v1/uploads/{source}").json["message"]
    refusals = [
        here.http.post("/api/v1/jobs", json={"kind": "drill", "params": {}} | wrong)
        for wrong in ({"labels": {"1 a": "b"}}, {"name": "a\tb"}, {"tags": ["\n"]})
    ]
    refusals += [here.http.get(f"/api/v1/{one}") for one in ("jobs?label=beam", "jobs?metric=tune")]
    refusals += [here.http.get(f"/api/v1/{one}/{'0' * 22}") for one in ("jobs", "streams", "models")]
    refusals += [here.http.post("/api/v1/keys", json={"name": "a b", "access": "read"})]
    refusals += [here.app.test_client().get("/api/v1/jobs")]
    for refusal in refusals:
        assert not re.search(r"pattern|[\^\[]|0{22}|Bearer", refusal.json["message"])
