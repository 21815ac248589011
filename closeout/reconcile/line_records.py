"""The SQL by which staged lines become records of the ledger, for known transactions and for new ones alike."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Insert, Select, Table, Text, case, literal

from closeout.movements import Route
from closeout.orders.ledger.storage import widen_range
from closeout.reconcile.comparison import PassContext
from closeout.reconcile.workspace import LINES_OF_A_FILE
from closeout.store import Tx
from closeout.store.sql import NOW
from closeout.store.tables.ledger import records


def insert_records(
    context: PassContext,
    ids: Select[Any],
    staged: Table,
    *,
    arrival: int,
    rule: ColumnElement[Any],
    reference: ColumnElement[Any],
) -> Insert:
    """Build the insert of a ledger record for each staged line. `ids` selects each line's transaction."""
    row = {
        "statement_id": statement_id(context, staged),
        "position": staged.c.seq % LINES_OF_A_FILE,
        "at": staged.c.at_ms,
        "recorded_at": NOW,
        "arrival": literal(arrival),
        "line_no": staged.c.line_no,
        "route": literal(Route.STATEMENT.value),
        "timing": staged.c.timing,
        "rule": rule,
        "reference": reference,
        "more_ids": staged.c.more,
    }
    return records.insert().from_select(["transaction_id", *row], ids.add_columns(*row.values()))


def statement_id(context: PassContext, staged: Table) -> ColumnElement[int]:
    return by_file(staged, [file.statement_id for file in context.files])


def by_file(staged: Table, values: Sequence[int | None] | Sequence[str]) -> ColumnElement[Any]:
    """Return an expression that gives each staged line the value of its file."""
    given = [literal(value, Text if isinstance(value, str) else BigInteger) for value in values]
    return given[0] if len(given) == 1 else case(dict(enumerate(given)), value=staged.c.seq // LINES_OF_A_FILE)


def widen_ranges(tx: Tx, context: PassContext, first_id: int, last_id: int) -> None:
    """Extend the statements' ranges of ledger ids. Call it last in a step: comparing needs the rows that it locks."""
    for file in context.files:
        widen_range(tx, file.statement_id, first_id, last_id)
