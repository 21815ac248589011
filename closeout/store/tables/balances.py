"""What statements' lines did to the money that a gateway holds for the shop: fees, payouts and conversions."""

from sqlalchemy import BigInteger, Boolean, Column, Table, Text

from closeout.store.columns import Instant, Name, metadata, partial_index

# The positions of lines that move no order's money begin here, beyond those of any ledger record.
FIRST_LONE_POSITION = 2**39

# A line of an order's money has a row only if it has a fee or a payout, or was settled as another amount. It then has
# the position of its record in the ledger. Two files may list the same money, so read it with `reconcile.balances`.
balance_lines = Table(
    "balance_lines",
    metadata,
    Column("statement_id", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("line_no", BigInteger, nullable=False),
    Column("at", Instant, nullable=False),
    Column("kind", Name, nullable=False),  # a `Kind` or a `BalanceKind`
    Column("reference", Name, nullable=False),
    Column("currency", Text, nullable=False),  # of settlement
    Column("gross_minor", BigInteger, nullable=False),  # negative where money leaves. The net is this less the fee
    Column("fee_minor", BigInteger),  # negative where a fee is returned; null where the line states none
    Column("payout_id", Name),  # of the payout that the line is, or is part of
    Column("due_at", Instant),  # when the gateway expects that payout to reach the bank
    Column("is_excerpt", Boolean),  # its file may list only some of that payout's lines
    # The rest is set only in lines that move no order's money.
    Column("identity", Name),  # the same in every file of the account that lists the line
    Column("order_no", Name),
    Column("related_id", Name),  # the trade whose own fee this is, or another id by which a bank may name this payout
    Column("type", Text),  # the provider's word
    partial_index("balance_lines_by_payout", "payout_id", where="payout_id IS NOT NULL"),
    partial_index("balance_lines_by_identity", "identity", where="identity IS NOT NULL"),
    partial_index("balance_lines_by_time", "kind", "at", where="identity IS NOT NULL"),
    sqlite_with_rowid=False,
)
