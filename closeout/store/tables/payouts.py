"""Payouts: what each gateway sent to the bank, and what became of it."""

from enum import StrEnum

from sqlalchemy import BigInteger, Boolean, Column, Index, Table, Text, UniqueConstraint

from closeout.store.columns import Instant, Name, id_column, metadata


class PayoutStatus(StrEnum):
    IN_TRANSIT = "in_transit"
    ARRIVED = "arrived"
    DIFFERS = "differs"  # from its lines, or from what the bank received
    MISSING = "missing"
    RETURNED = "returned"  # it failed or was reversed, so the bank is to receive nothing


# Worked out from the gateways' statements and the bank's credits. A credit's own records say which payout it is.
payouts = Table(
    "payouts",
    metadata,
    id_column(),
    Column("account", Name, nullable=False),
    Column("payout_id", Name, nullable=False),
    Column("currency", Name, nullable=False),
    Column("at", Instant, nullable=False),
    Column("amount_minor", BigInteger, nullable=False),  # as it was sent
    Column("fee_minor", BigInteger, nullable=False),  # for sending it
    Column("due_at", Instant),  # when the gateway expects it to reach the bank
    Column("returned_at", Instant),  # when it failed or was reversed
    Column("bank_reference", Name),  # another id by which a bank's text may name it
    Column("statement_id", BigInteger, nullable=False),
    Column("is_listed", Boolean, nullable=False),  # false while only its lines name it, and give it its amount
    Column("lines", BigInteger, nullable=False),
    Column("lines_minor", BigInteger),  # their net sum, less that fee; null unless a file lists them all
    Column("status", Text, nullable=False),
    Column("arrived_minor", BigInteger),  # null until the bank has a credit for it in its currency
    Column("arrived_at", Instant),
    UniqueConstraint("account", "payout_id", "currency"),
    Index("payouts_by_time", "at"),
    sqlite_autoincrement=True,
)
