"""The kinds of alert, and the text of each. docs/runbook.md says what to do about them."""

from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from closeout.language import N_


class AlertKind(StrEnum):
    OVERDUE = "overdue"
    API_DOWN = "api_down"
    BACKEND_DOWN = "backend_down"
    SOURCE_DOWN = "source_down"
    FAILED_CLOSES = "failed_closes"
    OTHER_FAILURES = "other_failures"
    UNDELIVERED = "undelivered_events"
    PAUSED = "paused"
    RUN_HELD = "run_held"
    RUN_FAILED = "run_failed"
    RUN_MISSED = "run_missed"
    STATEMENT_MISSING = "statement_missing"
    REFUND_OWED = "refund_owed"


class Trouble(NamedTuple):
    subject: str
    params: Mapping[str, object]  # a name ending in "_ms" is a duration, which the sentence names without "_ms"
    patience: timedelta = timedelta()  # how long it must last before the alert is sent


class Words(NamedTuple):
    title: str
    sentence: str
    path: str  # it may name the subject and the parameters, in braces


WORDS = {
    AlertKind.OVERDUE: Words(
        N_("Orders are not closing on time"),
        N_("The oldest overdue order, %(order_no)s, is %(late)s past its deadline."),
        "/orders?state=overdue",
    ),
    AlertKind.API_DOWN: Words(
        N_("The API is down"),
        N_("The shop has not been able to report payments for %(down)s. Orders waiting for its reports: %(count)s."),
        "/pauses",
    ),
    AlertKind.BACKEND_DOWN: Words(
        N_("A backend is down"),
        N_("The backend %(subject)s does not answer its probe, takes no timers, or fires early."),
        "/backends",
    ),
    AlertKind.SOURCE_DOWN: Words(
        N_("A source cannot be read"),
        N_("Shards of the source %(subject)s that are failing or not being read: %(count)s."),
        "/sources?source={subject}",
    ),
    AlertKind.FAILED_CLOSES: Words(
        N_("Closes keep failing"),
        N_("Orders whose close is failing: %(count)s."),
        "/failed",
    ),
    AlertKind.OTHER_FAILURES: Words(
        N_("Notices or gateway calls are failing"),
        N_("Orders with a failing notice to the shop, or with a second payment that cannot be shut: %(count)s."),
        "/failed?what=others",
    ),
    AlertKind.UNDELIVERED: Words(
        N_("Events are not reaching the shop"),
        N_("Events that have not reached the shop: %(count)s. The oldest has waited %(age)s."),
        "/",
    ),
    AlertKind.PAUSED: Words(
        N_("Closing is paused"),
        N_("Closing is paused for %(scope)s, by %(by)s. Unpaid orders stay open until it is resumed."),
        "/pauses",
    ),
    AlertKind.RUN_HELD: Words(
        N_("A reconciliation run is held"),
        N_("Run %(subject)s has changed nothing, and waits for a person. %(cause)s"),
        "/reconciliation/runs/{subject}",
    ),
    AlertKind.RUN_FAILED: Words(
        N_("A reconciliation run failed"),
        N_("Run %(run)s failed, and has not been made good by a later one."),
        "/reconciliation/runs/{run}",
    ),
    AlertKind.RUN_MISSED: Words(
        N_("The nightly run did not happen"),
        N_("The nightly reconciliation has not finished, %(late)s after it was due."),
        "/reconciliation",
    ),
    AlertKind.STATEMENT_MISSING: Words(
        N_("A statement is missing"),
        N_("The account %(subject)s has no statement for %(days)s."),
        "/reconciliation/coverage",
    ),
    AlertKind.REFUND_OWED: Words(
        N_("A refund has been owed for too long"),
        N_("Refunds owed for more than %(limit)s: %(count)s. The oldest is for order %(order_no)s."),
        "/cases?kind=refund_due",
    ),
}
