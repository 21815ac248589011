"""The OpenAPI document, and its page, which loads nothing from another host."""

from typing import Any

from apiflask import APIFlask
from flask import Response, make_response, render_template

_DESCRIPTION = """\
Times are RFC 3339 with an offset, and are answered in UTC with milliseconds. Amounts are whole minor units.
Every call can be repeated safely. Percent-encode an order number in a path.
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
# Swagger UI sets styles on its elements, and draws its icons from data: URLs.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


def install(app: APIFlask) -> None:
    app.config.update(OPENAPI_VERSION="3.1.0", DESCRIPTION=_DESCRIPTION, AUTO_SERVERS=False, AUTO_OPERATION_ID=True)
    app.spec_processor(_finish)
    app.add_url_rule("/api/docs", "api_docs", app.doc(hide=True)(page))


def page() -> Response:
    response = make_response(render_template("api/docs.html"))
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def _finish(spec: Any) -> Any:
    """Keep only the API's own routes, and add what holds for all of them."""
    spec["paths"] = {path: item for path, item in spec["paths"].items() if path.startswith("/api/v1/")}
    schemas = spec["components"]["schemas"]
    for unused in ("HTTPError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Error"] = _ERROR
    spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    spec["security"] = [{"token": []}]
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    tags: dict[str, None] = {}
    for item in spec["paths"].values():
        for method, operation in item.items():
            failures = _ALWAYS | (_ON_WRITES if method != "get" else {})
            operation["responses"] |= {code: {"description": why, "content": content} for code, why in failures.items()}
            tags |= dict.fromkeys(operation.get("tags", ()))
    spec["tags"] = [{"name": name} for name in tags]
    return spec
