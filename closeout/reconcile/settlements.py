"""Staging the fees and payouts of a run's files, and keeping them in `balance_lines`."""

import marshal
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from tempfile import TemporaryFile
from typing import IO

from sqlalchemy import BigInteger, ColumnElement, Text, bindparam, cast, exists, func, literal, select

from closeout.movements import DERIVED_PREFIX, PAYOUT_KINDS, BalanceKind, Kind
from closeout.reconcile.balances import Query, payout_identity
from closeout.reconcile.repeats import is_line_of
from closeout.reconcile.runs import RECONCILE
from closeout.reconcile.workspace import LINES_OF_A_FILE, Workspace, lines, settlements
from closeout.statements import Line, PaymentBatch
from closeout.statements.formats.reader import derived_id
from closeout.statements.lines import Settlement, Settlements
from closeout.store import Store, Tx
from closeout.store.bulk import copy_rows
from closeout.store.sql import among
from closeout.store.tables.balances import FIRST_LONE_POSITION, balance_lines
from closeout.store.tables.ledger import ledger, records
from closeout.store.writes import insert_new_from

STEP_LINES = 20_000
_SPOOLED_ROWS = 1000
_NUMBERED = "#"  # ends the identity of a row with no id of its own, until alike rows are numbered
_NO_MORE = (None,) * 6  # the columns after `payout_id`

Row = tuple[object, ...]


class SettlementSpool:
    """Collects one file's rows of `settlements` on disk, since the connection is busy loading its lines."""

    def __init__(self, file: int, spool: IO[bytes], *, keeps_zero_fees: bool) -> None:
        self._spool, self._waiting, self._blocks = spool, list[Row](), 0
        self._lone_seq = file * LINES_OF_A_FILE + FIRST_LONE_POSITION
        # A fee of nothing is worth a row only where it is to be checked.
        self._not_kept = {None} if keeps_zero_fees else {None, 0}
        self._nameless_payouts = Counter[str]()
        self.has_numbered_rows = self.has_fees_of_trades = False

    def add_payments(self, seqs: range, payments: PaymentBatch, settled: Settlements) -> None:
        gross, fees, payout_ids = settled
        if self._not_kept.issuperset(fees) and not any(payout_ids) and gross == payments.amounts_minor:
            return
        said = payments.lines, payments.times_ms, repeat(Kind.PAYMENT.value), payments.ids, repeat(payments.currency)
        payouts = [one or None for one in payout_ids] if any(payout_ids) else repeat(None)
        rows: Iterable[Row] = zip(seqs, *said, gross, fees, payouts, *map(repeat, _NO_MORE), strict=False)
        if not self._not_kept.isdisjoint(fees):
            of_each = zip(rows, payments.amounts_minor, *settled, strict=True)
            rows = (
                row for row, amount, its, fee, payout in of_each if fee not in self._not_kept or payout or its != amount
            )
        self._add(rows)

    def add_money(self, seq: int, line: Line, settled: Settlement) -> None:
        """Add a line of an order's money, if its settlement says more than its record in the ledger does."""
        if settled.fee_minor not in self._not_kept or line.telling_settlement:
            self._add([(seq, line.line, line.at_ms, str(line.kind), line.ids[0], *_money(settled), *_NO_MORE[2:])])

    def add_foreign(self, line: Line, settled: Settlement) -> None:
        """Add another shop's line if it is part of a payout, which would not add up without it."""
        if settled.payout_id:
            other = settled._replace(kind=BalanceKind.OTHER, gross_minor=settled.net_minor, fee_minor=None)
            self.add_alone(line._replace(raw_type=str(line.kind)), other._replace(own_id=line.ids[0]))

    def add_alone(self, line: Line, settled: Settlement) -> None:
        """Add a line that moves no order's money."""
        if line.at_ms is None or not settled.kind or not (settled.net_minor or settled.kind is BalanceKind.FEE):
            return
        named = (one for one in line.ids if not one.startswith(DERIVED_PREFIX))
        kind, reference = settled.kind.value, settled.own_id or next(named, None) or settled.related_id
        # Two files may round a fee's fraction of a cent differently, so an identity has only the net's direction.
        direction = "in" if settled.net_minor > 0 else "out"
        if settled.kind in PAYOUT_KINDS:
            reference = settled.own_id or self._name_payout(line, settled)
            settled = settled._replace(payout_id=settled.payout_id or reference)
            identity = payout_identity(kind, reference)
        elif settled.own_id:
            reference, identity = settled.own_id, f"{kind}:{settled.own_id}:{direction}:{settled.currency}"
        else:
            derived = derived_id(kind, reference, line.at_ms, settled.currency, line.amount_minor, direction)
            reference, identity, self.has_numbered_rows = reference or derived, derived + _NUMBERED, True
        self.has_fees_of_trades |= settled.kind is BalanceKind.FEE and bool(settled.related_id)
        self._lone_seq += 1
        about = identity, line.order_no, settled.related_id, line.raw_type
        self._add([(self._lone_seq, line.line, line.at_ms, kind, reference, *_money(settled), *about)])

    def rows(self) -> Iterator[Row]:
        self._spool.seek(0)
        blocks = (marshal.loads(self._spool.read(int.from_bytes(self._spool.read(4)))) for _ in range(self._blocks))
        return chain(chain.from_iterable(blocks), self._waiting)

    def _name_payout(self, line: Line, settled: Settlement) -> str:
        alike = derived_id(settled.kind, line.at_ms, settled.currency, settled.gross_minor)
        self._nameless_payouts[alike] += 1
        return derived_id(alike, self._nameless_payouts[alike])

    def _add(self, rows: Iterable[Row]) -> None:
        self._waiting += rows
        if len(self._waiting) >= _SPOOLED_ROWS:
            block = marshal.dumps(self._waiting)
            self._spool.write(len(block).to_bytes(4) + block)
            self._waiting, self._blocks = [], self._blocks + 1


@contextmanager
def spooled_settlements(space: Workspace, file: int, *, keeps_zero_fees: bool) -> Iterator[SettlementSpool]:
    """Yield a spool for a file whose lines are being loaded, and afterwards load it into `settlements`."""
    with TemporaryFile() as on_disk:
        spool = SettlementSpool(file, on_disk, keeps_zero_fees=keeps_zero_fees)
        yield spool
        with space.loading():
            copy_rows(space.conn, settlements, settlements.c.keys(), spool.rows(), binary=True)
    if spool.has_fees_of_trades:
        _put_fees_on_their_trades(space, file)
    if spool.has_numbered_rows:
        _number_alike_rows(space, file)


def keep_settlements(space: Workspace, file: int, statement_id: int, *conditions: ColumnElement[bool]) -> None:
    """Store a file's staged settlements under its statement. They count once the statement is imported."""
    position = settlements.c.seq % LINES_OF_A_FILE
    keep_rows(space, file, as_balance_lines(statement_id, position, settlements.c.reference).where(*conditions))


def as_balance_lines(statement_id: int, position: ColumnElement[int], reference: ColumnElement[str]) -> Query:
    """Select from `settlements` the columns of `balance_lines`."""
    said = (reference if column is settlements.c.reference else column for column in settlements.c[1:])
    return select(literal(statement_id, BigInteger), position, *said)


def keep_rows(space: Workspace, file: int, rows: Query) -> None:
    """Insert a file's rows of `as_balance_lines`, in short transactions. Those that are stored already stay."""
    after = file * LINES_OF_A_FILE
    while True:
        step = select(settlements.c.seq).where(settlements.c.seq > after, of_file(file))
        (seqs,) = step.order_by(settlements.c.seq).limit(STEP_LINES).subquery().c
        if (last := space.conn.scalar(select(func.max(seqs)))) is None:
            return
        with space.writing(RECONCILE):
            insert_new_from(space.conn, balance_lines, rows.where(settlements.c.seq.between(after + 1, last)))
        after = last


def forget_settlements(store: Store, statement_id: int) -> None:
    """Delete a statement's rows of `balance_lines`, in short transactions."""
    is_its = balance_lines.c.statement_id == statement_id
    (positions,) = select(balance_lines.c.position).where(is_its).order_by("position").limit(STEP_LINES).subquery().c
    while True:
        with store.write(RECONCILE) as tx:
            if (last := tx.conn.scalar(select(func.max(positions)))) is None:
                return
            tx.conn.execute(balance_lines.delete().where(is_its, balance_lines.c.position <= last))


@contextmanager
def forgetting_settlements(tx: Tx, order_nos: Collection[str]) -> Iterator[set[str]]:
    """Yield a set for those of these orders whose money the caller removes, and then delete their settlements.

    One line of each transaction in a payout stays, so that the payout still adds up.
    """
    key = (balance_lines.c.statement_id, balance_lines.c.position)
    query = select(ledger.c.order_no, ledger.c.id, balance_lines.c.payout_id, *key).order_by(*key)
    query = query.where(among(ledger.c.order_no, order_nos), records.c.transaction_id == ledger.c.id)
    found = tx.conn.execute(query.where(is_line_of(balance_lines, records))).all()
    removed = set[str]()
    yield removed
    kept = {(row.id, row.payout_id): row for row in reversed(found) if row.payout_id}
    if gone := [row for row in found if row.order_no in removed and kept.get((row.id, row.payout_id)) is not row]:
        delete = balance_lines.delete().where(key[0] == bindparam("file"), key[1] == bindparam("place"))
        tx.conn.execute(delete, [{"file": row.statement_id, "place": row.position} for row in gone])


def of_file(file: int) -> ColumnElement[bool]:
    return settlements.c.seq.between(file * LINES_OF_A_FILE, (file + 1) * LINES_OF_A_FILE - 1)


def _money(settled: Settlement) -> Sequence[object]:
    """Return the columns from `currency` to `is_excerpt`."""
    return *settled[:4], settled.due_ms, settled.is_excerpt or None


def _put_fees_on_their_trades(space: Workspace, file: int) -> None:
    """Move each fee that a funds bill lists in a row of its own onto its payment, if the file has that."""
    space.analyze(settlements, "related_id")
    fee, other = settlements.c, settlements.alias()
    is_a_charge = of_file(file) & (fee.kind == BalanceKind.FEE.value) & (fee.fee_minor > 0)
    said = [lines.c[name] for name in ("seq", "line_no", "at_ms", "kind", "reference", "currency", "amount_minor")]
    # Where bills that overlap were joined end to end, a payment and its fee are both repeated.
    trades = select(*said, cast(func.sum(fee.fee_minor.distinct()), BigInteger))
    trades = trades.join_from(lines, settlements, (fee.related_id == lines.c.reference) & is_a_charge).where(
        lines.c.seq.between(file * LINES_OF_A_FILE, (file + 1) * LINES_OF_A_FILE - 1),
        lines.c.kind == Kind.PAYMENT.value,
    )
    moved = select(lines.c.reference).where(lines.c.file == file, lines.c.kind == Kind.PAYMENT.value)
    is_bare = ~exists().where(other.c.seq == lines.c.seq)
    with space.loading():
        # The fees' rows are marked first, since afterwards their payments have a settlement too.
        on_a_trade = is_a_charge & fee.related_id.in_(moved.where(is_bare))
        space.conn.execute(settlements.update().where(on_a_trade).values(identity=None))
        found = trades.where(fee.identity.is_(None)).group_by(*said)
        space.conn.execute(settlements.insert().from_select(settlements.c.keys()[:8], found.where(is_bare)))
        space.conn.execute(settlements.delete().where(is_a_charge, fee.identity.is_(None)))


def _number_alike_rows(space: Workspace, file: int) -> None:
    """Tell apart a file's rows that are alike in every value. They are different money, as its lines are."""
    number = func.row_number().over(partition_by=settlements.c.identity, order_by=settlements.c.seq).label("number")
    numbered = select(settlements.c.seq, number).where(of_file(file), settlements.c.identity.endswith(_NUMBERED))
    alike = numbered.subquery()
    identity = settlements.c.identity + cast(alike.c.number, Text)
    with space.loading():
        space.conn.execute(
            settlements.update().where(settlements.c.seq == alike.c.seq, alike.c.number > 1).values(identity=identity)
        )
