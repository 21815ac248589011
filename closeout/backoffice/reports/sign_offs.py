"""A sign-off in memory, and the queries that read sign-offs."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from closeout.backoffice.periods import Period
from closeout.backoffice.reports.archive import Signature, StillOpen, of_period
from closeout.clock import to_ms
from closeout.store import Tx
from closeout.store.tables.reconcile import sign_offs


class SignOff(NamedTuple):
    """A row of `sign_offs`, where the columns are explained."""

    id: int
    period: Period
    revision: int
    signed_by: str
    signed_at: datetime
    note: str
    still_open: StillOpen
    baseline: str
    baseline_rows: int
    taken_back_by: str | None
    taken_back_at: datetime | None
    taken_back_for: str | None

    @property
    def signature(self) -> Signature:
        return Signature(self.signed_by, to_ms(self.signed_at), self.note, self.still_open)


def find_sign_offs(tx: Tx, *conditions: ColumnElement[bool]) -> list[SignOff]:
    """List sign-offs, the newest first."""
    return [
        SignOff(row.id, Period(row.first_day, row.last_day), *row[3:])._replace(still_open=StillOpen(*row.still_open))
        for row in tx.conn.execute(select(sign_offs).where(*conditions).order_by(sign_offs.c.id.desc()))
    ]


def sign_offs_of(tx: Tx, period: Period) -> list[SignOff]:
    return find_sign_offs(tx, of_period(sign_offs, period))


def standing_sign_offs(tx: Tx, *conditions: ColumnElement[bool]) -> dict[Period, SignOff]:
    """Return each period's newest sign-off that has not been taken back."""
    found = find_sign_offs(tx, sign_offs.c.taken_back_at.is_(None), *conditions)
    return {one.period: one for one in reversed(found)}


def standing_sign_off(tx: Tx, period: Period) -> SignOff | None:
    return standing_sign_offs(tx, of_period(sign_offs, period)).get(period)
