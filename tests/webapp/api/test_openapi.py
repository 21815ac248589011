"""Schemathesis makes requests from our own OpenAPI document, right and wrong, and sends them to the application."""

import json

import jsonschema_rs
import pytest
import schemathesis
from hypothesis import given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from closeout.signing import Signer
from tests.support.manual import PAGES, ROOT, blocks
from tests.support.receiver import SECRET

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.fixture
def database():
    return "sqlite"


def test_the_document_is_openapi_3_1_and_has_every_route(world):
    spec = world.app.test_client().get("/api/openapi.json").json
    routes = {rule.rule for rule in world.app.url_map.iter_rules() if rule.rule.startswith("/api/v1/")}
    assert spec["openapi"].startswith("3.1")
    assert len(spec["paths"]) == len(routes)
    schemathesis.openapi.from_dict(spec).validate()


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_request_gets_a_server_error_or_an_undocumented_answer(world):
    world.place("A1")
    headers = {"Authorization": world.api.environ_base["HTTP_AUTHORIZATION"]}
    schema = schemathesis.openapi.from_wsgi("/api/openapi.json", world.app)
    statuses = set()
    for operation in (found.ok() for found in schema.get_all_operations()):
        for mode in schemathesis.GenerationMode:

            @settings(max_examples=20)
            @given(operation.as_strategy(generation_mode=mode))
            def send(case):
                statuses.add(case.call_and_validate(headers=headers, checks=CHECKS).status_code)
                if "order_no" in (case.path_parameters or {}):  # and once more, to get past the 404
                    case.path_parameters["order_no"] = "A1"
                    statuses.add(case.call_and_validate(headers=headers, checks=CHECKS).status_code)

            if mode.is_positive or operation.body or operation.query:
                send()
    assert {200, 404, 409, 422} <= statuses


def test_the_webhook_is_described_as_it_is_sent(make_world, receiver, clock):
    world = make_world(**receiver.settings)
    spec = world.app.test_client().get("/api/openapi.json").json
    described = spec["webhooks"]["event"]["post"]
    world.place(seconds=60)
    clock.advance(seconds=60)
    world.sweep()
    (event,) = receiver.received
    schema = described["requestBody"]["content"]["application/json"]["schema"]
    jsonschema_rs.validate(schema | {"components": spec["components"]}, event)
    sent = Signer(SECRET).headers("evt_1", "{}")
    assert {"content-type", *(header["name"] for header in described["parameters"])} == set(sent)
    assert all(f"| `{name}` |" in PAGES[ROOT / "docs" / "api.md"] for name in sent)


def test_the_manual_shows_a_whole_event(make_world, receiver, clock):
    (shown,) = (json.loads(block.text) for block in blocks("json", "api.md") if '"order.closed"' in block.text)
    world = make_world(**receiver.settings)
    world.place("A1", 3998, "CNY", seconds=1800)
    clock.advance(seconds=1800)
    world.sweep()
    assert receiver.received == [shown | {"id": receiver.received[0]["id"]}]


def examples(spec):
    """Each operation that has a body or names an order, in the page's order, as the page would send it."""
    operations = [(path, method, one) for path, item in spec["paths"].items() for method, one in item.items()]
    tags = [tag["name"] for tag in spec["tags"]]
    for path, method, operation in sorted(operations, key=lambda found: tags.index(found[2]["tags"][0])):
        if "requestBody" in operation or "{order_no}" in path:
            in_path = {one["name"]: one["example"] for one in operation["parameters"] if one["in"] == "path"}
            body = operation.get("requestBody")
            yield method, path.format(**in_path), body and body["content"]["application/json"]["example"]


def test_every_body_has_an_example_and_they_all_succeed_from_top_to_bottom(world):
    for method, path, body in examples(world.api.get("/api/openapi.json").json):
        assert body or method != "post", path
        answer = world.api.open(path, method=method.upper(), json=body)
        assert answer.status_code in (200, 201), (path, answer.json)
    assert [world.state(f"EXAMPLE-{number}") for number in (1, 2, 3, 4)] == ["paid", "completed", "closed", "paid"]


def test_the_webhooks_example_is_what_the_first_example_order_sends(make_world, receiver, clock):
    world = make_world(**receiver.settings)
    spec = world.api.get("/api/openapi.json").json
    _, path, body = next(examples(spec))
    world.api.post(path, json=body)
    clock.advance(seconds=body["timeout_seconds"])
    world.sweep()
    shown = spec["webhooks"]["event"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert receiver.received == [shown | {"id": receiver.received[0]["id"]}]
