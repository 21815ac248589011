"""A run's workspace: one database connection, which holds the run lock and the run's temporary tables.

Both end with the connection. So a killed run leaves nothing to clean up, and a run that says "running" while another
process has the lock is known to be dead.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Integer,
    MetaData,
    Row,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.schema import CreateTable, DropTable
from sqlalchemy.types import TypeEngine

from closeout.clock import from_ms
from closeout.errors import Unavailable
from closeout.movements import Kind, Movement
from closeout.orders.ledger.storage import unpack_more
from closeout.store import Store
from closeout.store.columns import Name, RowNumber
from closeout.store.staging import Staging, exclusive_connection, temporary_table

LOCK_WAIT_SECONDS = 3600

_staging = MetaData()


def _temporary(name: str, *columns: Column[Any], stored_by: tuple[str, ...] = ()) -> Table:
    return temporary_table(f"staged_{name}", _staging, *columns, stored_by=stored_by)


def _columns(kind: TypeEngine[Any] | type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _line_columns(*, keyed: bool = False) -> list[Column[Any]]:
    """`more` is a record's `more_ids`. A running total's `kind` is `RUNNING_TOTAL`."""
    return [
        Column("seq", RowNumber, primary_key=keyed, autoincrement=False),
        *_columns(BigInteger, "line_no", "at_ms", "amount_minor"),
        Column("file", SmallInteger),
        *_columns(Name, "order_no", "reference"),
        *_columns(Text, "kind", "currency", "timing", "more"),
    ]


RUNNING_TOTAL = "refunded_so_far"
DEBIT = "debit"  # the `kind` of a bank's debit, until it is moved to `debits` or paired with a refund
LINES_OF_A_FILE = 2**40  # a line's `seq` is its file's number times this, plus its position in the file

# Every line that moves this shop's money. Indexing `seq` is free: the server would otherwise wait for the reader.
lines = _temporary("lines", *_line_columns(keyed=True))
# A bank's debits, whether or not they list a refund.
debits = _temporary("debits", *_line_columns())
# The rows for `balance_lines`. The columns that most lines leave null come last, which makes them cheaper to load.
settlements = _temporary(
    "settlements",
    Column("seq", RowNumber, primary_key=True, autoincrement=False),
    *_columns(BigInteger, "line_no", "at"),
    *_columns(Name, "kind", "reference"),
    Column("currency", Text),
    *_columns(BigInteger, "gross_minor", "fee_minor"),
    Column("payout_id", Name),
    Column("due_at", BigInteger),
    Column("is_excerpt", Boolean),
    *_columns(Name, "identity", "order_no", "related_id"),
    Column("type", Text),
)
# The lines that plainly belong to a known transaction. `reference` is null where the two have the same.
pairs = _temporary(
    "pairs",
    *_columns(BigInteger, "ledger_id", "seq", "line_no", "at_ms", "amount_minor"),
    *_columns(Name, "order_no", "reference"),
    *_columns(Text, "rule", "timing", "more"),
    stored_by=("ledger_id", "seq"),
)
# The lines that are plainly new transactions, each the whole payment of an order. `pays` is true where that order is
# pending. `place` numbers the lines in the order in which they are recorded, with all those that pay last.
fresh = _temporary(
    "fresh",
    Column("place", RowNumber, autoincrement=True),
    *_columns(BigInteger, "order_id", "seq", "line_no", "at_ms", "amount_minor"),
    Column("version", Integer),  # the order's, when the line was matched
    Column("pays", Boolean),
    *_columns(Name, "order_no", "reference"),
    *_columns(Text, "currency", "timing", "more"),
    Column("order_deadline", BigInteger),  # this and the next only where the line pays, for its finding
    Column("order_account", Name),
    stored_by=("place",),
)
# The lines that a shard leaves to Python, on their way to `work`.
handed = _temporary("handed", Column("seq", BigInteger))
# The orders that are compared in Python, and all their lines.
subjects = _temporary("subjects", Column("subject", Name))
work = _temporary("work", *_line_columns(), Column("subject", Name))
# Orders that share a payment are compared together, under the first of their numbers.
carts = _temporary("carts", *_columns(Name, "member", "lead"))
# Every id of the lines that have several.
leads = _temporary("leads", Column("seq", BigInteger), Column("alias", Name), Column("own", Boolean))
# Every id of the lines that name an order. It is filled only if some line names none.
owners = _temporary("owners", *_columns(Name, "alias", "subject"))
# When an account's payments must be in its statements. The account "" stands for payments that name none.
spans = _temporary("spans", Column("account", Name), *_columns(BigInteger, "from_ms", "until_ms"))


def line_movement(row: Row[*tuple[Any, ...]], kind: str, account: str | None) -> Movement:
    """Read a row with a staged line's columns back as a movement of money. `kind` may be `RUNNING_TOTAL`."""
    further, related, text, payer = unpack_more(row.more and json.loads(row.more))
    return Movement(
        kind=Kind.REFUND if kind == RUNNING_TOTAL else Kind(kind),
        ids=(row.reference, *further),
        amount_minor=row.amount_minor,
        currency=row.currency,
        order_no=row.order_no,
        at=from_ms(row.at_ms),
        account=account,
        related_ids=tuple(related),
        running_total=kind == RUNNING_TOTAL,
        date_only=row.timing is not None,
        text=text,
        payer=payer,
    )


class Workspace(Staging):
    def clear(self) -> None:
        for table in _staging.tables.values():
            self.conn.execute(DropTable(table, if_exists=True))
            self.conn.execute(CreateTable(table))


@contextmanager
def try_run_lock(store: Store, *, wait_seconds: float = 0) -> Iterator[Workspace | None]:
    """Take the run lock and yield a workspace, or yield None if another run still has the lock after the wait."""
    with exclusive_connection(store, wait_seconds=wait_seconds) as tx:
        yield Workspace(store, tx) if tx else None


@contextmanager
def wait_for_run_lock(store: Store) -> Iterator[Workspace]:
    with try_run_lock(store, wait_seconds=LOCK_WAIT_SECONDS) as space:
        if space is None:
            raise Unavailable(
                "run_busy", "Another reconciliation run has been going for over an hour. Try again later."
            )
        yield space
