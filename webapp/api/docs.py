"""The OpenAPI document, and its page, which loads nothing from another host."""

from typing import Any

from apiflask import APIFlask
from flask import Response, make_response, render_template

from webapp.api.examples import EVENT, EXAMPLES, TIMER_NAME, Example

_PREFIX = "/api/v1"
_DESCRIPTION = """\
Times are RFC 3339 with an offset, and are answered in UTC with milliseconds. Amounts are whole minor units.
Every call can be repeated safely. Percent-encode an order number in a path.

The examples work when they are sent from top to bottom. They make real orders, named `EXAMPLE-…`, and real events.
"""
_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": _TEXT, "message": _TEXT, "field": _TEXT},
        }
    },
}
_ALWAYS = {
    "401": "The token is missing, unknown or revoked.",
    "404": "There is no such thing.",
    "422": "A value is wrong. `field` names it.",
    "429": "Too many requests.",
    "503": "The database is away. Send it again.",
}
_ON_WRITES = {"409": "The wrong state, or the same id with other content.", "413": "The body is too large."}
_WEBHOOK = """\
Closeout posts each event to `CLOSEOUT_SHOP_URL`, signed as Standard Webhooks. An event arrives at least once, and the
events of one order arrive in order. Give a repeated `id` the same answer as the first time. Answer 2xx to a `type` that
you do not know, such as the console's `closeout.test`, whose `data` is empty.
"""
_WEBHOOK_HEADERS = {
    "webhook-id": "The event's `id`, which is the same on every try.",
    "webhook-timestamp": "When this try was sent, in Unix seconds.",
    "webhook-signature": "`v1,` and the base64 HMAC-SHA256 of `ID.TIMESTAMP.BODY`; several are separated by spaces.",
}
_WEBHOOK_ANSWERS = {
    "2XX": "The shop accepts the event.",
    "409": "The shop refuses: it will not close the order, or has no stock to reopen it. A case is opened.",
    "default": "The event is sent again later, and not before any `Retry-After`.",
}
# Swagger UI sets styles on its elements, and draws its icons from data: URLs.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


def install(app: APIFlask) -> None:
    app.config.update(OPENAPI_VERSION="3.1.0", DESCRIPTION=_DESCRIPTION, AUTO_SERVERS=False, AUTO_OPERATION_ID=True)
    app.spec_processor(_finish)
    # APIFlask's own view sorts the paths, which would put confirming an order before shipping it.
    app.view_functions["openapi.spec"] = app.doc(hide=True)(
        lambda: Response(app.json.dumps(app.spec, sort_keys=False), mimetype="application/json")
    )
    app.add_url_rule("/api/docs", "api_docs", app.doc(hide=True)(page))


def page() -> Response:
    response = make_response(render_template("api/docs.html"))
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def _finish(spec: Any) -> Any:
    """Keep only the API's own routes, and add what holds for all of them."""
    own = {path: item for path, item in spec["paths"].items() if path.startswith(f"{_PREFIX}/")}
    spec["paths"] = {_PREFIX + path: _with_example(own[_PREFIX + path], one) for path, one in EXAMPLES.items()} | own
    schemas = spec["components"]["schemas"]
    for unused in ("HTTPError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Error"] = _ERROR
    spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    spec["security"] = [{"token": []}]
    content = _json_of("Error")
    tags: dict[str, None] = {}
    for item in spec["paths"].values():
        for method, operation in item.items():
            failures = _ALWAYS | (_ON_WRITES if method != "get" else {})
            operation["responses"] |= {code: {"description": why, "content": content} for code, why in failures.items()}
            tags |= dict.fromkeys(operation.get("tags", ()))
    spec["tags"] = [{"name": name} for name in tags]
    spec["webhooks"] = {"event": {"post": _webhook()}}
    return spec


def _with_example(path_item: dict[str, Any], example: Example) -> dict[str, Any]:
    """Give a path's body and parameters their examples. Swagger UI would fill in every field, with its limit."""
    in_path = {"order_no": example.order_no, "name": TIMER_NAME}
    for operation in path_item.values():
        if "requestBody" in operation:
            operation["requestBody"]["content"]["application/json"]["example"] = example.body
        for parameter in operation["parameters"]:
            if parameter["in"] == "path":
                parameter["example"] = in_path[parameter["name"]]
    return path_item


def _webhook() -> dict[str, Any]:
    """Describe the request that the shop receives."""
    return {
        "operationId": "receive_event",
        "summary": "Receive an event",
        "description": _WEBHOOK,
        "tags": ["Events"],
        "security": [],
        "parameters": [
            {"name": name, "in": "header", "required": True, "description": meaning, "schema": _TEXT}
            for name, meaning in _WEBHOOK_HEADERS.items()
        ],
        "requestBody": {"required": True, "content": _json_of("EventPage.Event", example=EVENT)},
        "responses": {status: {"description": meaning} for status, meaning in _WEBHOOK_ANSWERS.items()},
    }


def _json_of(schema: str, **more: object) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}, **more}}
