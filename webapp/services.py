"""Access to the store and the intake during a request, and each refusal's HTTP status for the API and the pages."""

from flask import current_app

from closeout.errors import Conflict, NotFound, Refusal, TooLarge, Unavailable
from closeout.orders.intake import Intake
from closeout.services.lockouts import TooManyTries
from closeout.store import Store

EXTENSION = "closeout.store"
INTAKE = "closeout.intake"


class Forbidden(Refusal):
    """The visitor may not do this."""


_STATUSES = {Forbidden: 403, NotFound: 404, Conflict: 409, TooLarge: 413, TooManyTries: 429, Unavailable: 503}


def store() -> Store:
    found: Store = current_app.extensions[EXTENSION]
    return found


def intake() -> Intake:
    found: Intake = current_app.extensions[INTAKE]
    return found


def status_of(refusal: Refusal) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(refusal, kind)), 422)
