"""Statements with fees and payouts, and what the books then say of an account's balance."""

from itertools import count

from sqlalchemy import select

from closeout.reconcile import balances
from tests.support.books import march

HEADER = "order_no,payment_id,amount,currency,paid_at,type,fee,payout_id"
_numbers = count(1)


def row(order_no, payment_id, amount, type="payment", fee="", payout_id="", day=1, currency="CNY"):
    return f"{order_no},{payment_id},{amount},{currency},2026-03-{day:02}T12:00:00Z,{type},{fee},{payout_id}"


def saved(books, content):
    path = books.folder / f"with-fees-{next(_numbers)}.csv"
    path.write_text(content, encoding="utf-8")
    return path


def table(books, *rows):
    return saved(books, "\n".join([HEADER, *rows, ""]))


def changes(books, start=march(1, 0), end=march(31), **which):  # noqa: B008
    """(kind, currency, gross, fee) of each change, in order."""
    with books.store.read() as tx:
        found = balances.changes(tx, start, end, **which)
        rows = tx.conn.execute(select(found.c.kind, found.c.currency, found.c.gross_minor, found.c.fee_minor))
        return sorted(map(tuple, rows))


def listed_payout(books, payout_id, account="default"):
    with books.store.read() as tx:
        return next(iter(balances.listed_payouts(tx, account, [payout_id])), None)
