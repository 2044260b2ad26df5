import httpx
import jsonschema_rs
import pytest

from betatron.jobs.kinds import all_kinds


@pytest.fixture(scope="module")
def spec(stack):
    return httpx.get(f"{stack.url}/openapi.json", trust_env=False).json()


def operations(spec):
    return [(method, path, one) for path, item in spec["paths"].items() for method, one in item.items()]


def is_valid(spec, schema, value):
    return jsonschema_rs.is_valid(schema | {"components": spec["components"]}, value)


def test_every_operation_is_described(spec):
    tags = {tag["name"] for tag in spec["tags"]}
    for method, path, operation in operations(spec):
        assert operation["summary"], path
        assert set(operation["tags"]) <= tags, path
        assert all(one.get("description") for one in operation["parameters"] if one["in"] == "path"), path
        if method in ("post", "patch") and not path.endswith(("/cancel", "/retry", "/close")):
            assert operation["requestBody"]["content"], path
    ids = [operation["operationId"] for _, _, operation in operations(spec)]
    assert len(set(ids)) == len(ids)


def test_every_json_body_has_examples_that_fit_its_schema(spec):
    for _, path, operation in operations(spec):
        if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            examples = (
                [one["value"] for one in body["examples"].values()]
                if "examples" in body
                else [body["example"]]
            )
            assert all(is_valid(spec, body["schema"], example) for example in examples), path


def test_a_submission_is_held_to_its_kinds_parameters(spec):
    schema = {"$ref": "#/components/schemas/Submission"}
    assert is_valid(spec, schema, {"kind": "tune", "params": {"file": "a"}})
    assert not is_valid(spec, schema, {"kind": "magnets", "params": {"file": "a"}})


def test_kinds_say_which_examples_make_their_inputs(client):
    kinds = {kind["name"]: kind for kind in client.connection.get("kinds")["items"]}
    assert kinds.keys() == all_kinds().keys()
    assert kinds["magnets"]["example"]["needs"] == {"example": "example"}
    assert kinds["train.network"]["example"]["needs"] == {"spectra": "simulate.spectra"}
    assert "collider" in kinds["magnets"]["inputs"]["model"]
