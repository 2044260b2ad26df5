"""Whatever is sent, the API answers in its own shape, and never with a crash."""

import re

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from betatron.api import multipart
from betatron.jobs.kinds import all_kinds


def test_only_health_and_the_documentation_are_open(here):
    stranger = here.app.test_client()
    for rule in here.app.url_map.iter_rules():
        if rule.rule.startswith(("/api/", "/metrics")):
            for method in rule.methods - {"HEAD", "OPTIONS"}:
                assert stranger.open(re.sub("<.*?>", "1", rule.rule), method=method).status_code == 401, rule
    for address in ("/healthz", "/openapi.json", "/docs"):
        assert stranger.get(address).status_code == 200


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("nothing", 404),
        ("jobs?stat=failed", 422),
        ("jobs?kind=tune&kind=magnets", 422),
        ("jobs?label=beam", 422),
        ("jobs?sort=rms&cursor=abc", 422),
        ("jobs?sort=params", 422),
        ("jobs?since=0001-01-01", 422),
        ("jobs/a%00", 400),
        ("history/tunes?source=%00", 400),
        ("jobs/a/cancel", 405),
    ],
)
def test_a_bad_query_is_refused(here, address, status):
    answer = here.http.get(f"/api/v1/{address}")
    assert (answer.status_code, list(answer.json)) == (status, ["message", "detail"])


def test_every_count_in_a_kinds_parameters_has_a_limit():
    limits = {"integer": {"maximum", "exclusiveMaximum", "enum"}, "array": {"maxItems"}}
    unlimited = [
        (kind.name, name)
        for kind in all_kinds().values()
        for name, field in kind.params.model_json_schema()["properties"].items()
        for option in field.get("anyOf", [field])
        if name != "seed" and option.get("type") in limits and not limits[option["type"]] & option.keys()
    ]
    assert unlimited == []


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_schemathesis_finds_no_server_error(here, with_drills):
    """On the stricter database. Half the requests name something that exists, to get past the 404."""
    job_id = here.run("drill", {})["id"]
    schema = schemathesis.openapi.from_wsgi("/openapi.json", here.app)
    modes = list(schemathesis.GenerationMode)
    for operation in (result.ok() for result in schema.get_all_operations()):
        if re.match("/api/v1/(dataset|model|lattice)s", operation.path):
            continue  # These are the results' routes again.

        @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.booleans())
        def send(case, exists):
            if exists and case.method != "DELETE":
                for name in {"job_id", "reference"} & set(case.path_parameters or ()):
                    case.path_parameters[name] = job_id
            answer = case.call(headers={"Authorization": f"Bearer {here.key}"})
            assert answer.status_code < 500, case.as_curl_command()
            assert answer.status_code < 400 or list(answer.json()) == ["message", "detail"]

        send()


_CONTENT = st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"--", b"\r\n--boundar", b"x", b"\0"])).map(
    b"".join
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.lists(_CONTENT, min_size=1, max_size=3), st.integers(1, 90), st.data())
def test_an_upload_is_stored_exactly_or_refused_however_it_is_cut(here, monkeypatch, contents, chunk, data):
    monkeypatch.setattr(multipart, "CHUNK_BYTES", chunk)
    files = [("file", (f"é d/{n}", one)) for n, one in enumerate(contents)]
    form = "multipart/form-data; boundary=boundary"
    body = httpx.Request("POST", "/", files=files, headers={"Content-Type": form}).read()

    def send(body):
        return here.http.post("/api/v1/uploads", data=body, content_type=form)

    upload = send(body).json
    stored = [here.call("GET", f"uploads/{upload['id']}/files/{file['path']}") for file in upload["files"]]
    assert [file.data for file in stored] == contents
    cut = data.draw(st.integers(0, len(body) - 5))
    assert send(body[:cut]).status_code == 422
    assert send(body[:cut] + data.draw(st.binary(max_size=5)) + body[cut + 1 :]).status_code in (201, 422)
