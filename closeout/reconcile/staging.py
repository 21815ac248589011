"""Streaming a run's files into its temporary tables. Nothing else is written until every file has passed."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta, tzinfo
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

from sqlalchemy import Row

from closeout.clock import BEIJING, day_bounds, from_ms, to_ms
from closeout.errors import Invalid, TooLarge
from closeout.movements import OUTWARD, Kind, Movement, Timing
from closeout.orders.ledger.records import Origin
from closeout.orders.ledger.storage import pack_more
from closeout.reconcile.mappings import is_worth_remembering, layout_of
from closeout.reconcile.outgoings import pair_debits
from closeout.reconcile.settlements import SettlementSpool, spooled_settlements
from closeout.reconcile.statements import DayTotals, RunFile, file_refused, open_kept
from closeout.reconcile.workspace import DEBIT, LINES_OF_A_FILE, RUNNING_TOTAL, Workspace, line_movement, lines
from closeout.settings.accounts import Account
from closeout.statements import Line, PaymentBatch, Progress, Statement
from closeout.store.columns import as_json

# Money that names no order is compared under its own id. No order number can hold this character.
NO_ORDER = "\N{NO-BREAK SPACE}"

WorkRow = Row[*tuple[Any, ...]]

_LONGEST_DAY = timedelta(hours=25)

_QUARTER_HOUR_MS = 900_000  # every zone's days begin on one

Rows = Iterable[tuple[object, ...]]


class StagedLine(NamedTuple):
    """A row of `work`, read back as a movement of money."""

    subject: str
    file: int
    position: int
    line_no: int
    movement: Movement

    def origin(self, files: Sequence[Origin]) -> Origin:
        return files[self.file]._replace(position=self.position, line_no=self.line_no)


class Staged(NamedTuple):
    """What staging tells about a run's files."""

    totals: list[DayTotals]  # of this shop's money, for each file
    lines: int  # rows of `lines`
    has_more: bool  # whether any of them has further ids or a text


class Loader:
    """Turns one file's lines into rows of `lines`, and adds them up. The sums are complete once `rows` is exhausted.

    Every line passes through here, so it does as little as it can.
    """

    def __init__(self, file: int, scope: Account, zone: tzinfo, settlements: SettlementSpool) -> None:
        self._file, self._zone, self._settlements = file, zone, settlements
        self._app_ids, self._prefix = {"", *scope.app_ids} if scope.app_ids else None, scope.order_prefix
        self._seq = file * LINES_OF_A_FILE
        self.totals: DayTotals = defaultdict(lambda: [0, 0])
        self.other = self.foreign = self.debits = 0
        self.has_more = False
        self.foreign_minor = Counter[str]()  # by currency, net of refunds
        self.other_minor = Counter[str]()  # at face value, since these rows do not say which way the money went

    def rows(self, statement: Statement) -> Rows:
        return chain.from_iterable(self._parts(statement))

    def _parts(self, statement: Statement) -> Iterator[Rows]:
        for part in statement.parts():
            if isinstance(part, Line):
                yield self._of_line(part)
            elif self._are_ours(part.order_nos, part.app_ids):
                yield self._of_payments(part)
            else:
                yield from map(self._of_line, part.one_by_one())

    @property
    def count(self) -> int:
        return self._seq % LINES_OF_A_FILE

    def count_as_refund(self, debit: Movement) -> None:
        """Move a debit that lists a refund from the other rows to the shop's money."""
        self.other -= 1
        self.other_minor[debit.currency] -= debit.amount_minor
        self._add(to_ms(debit.at) if debit.at else 0, debit.currency, Kind.REFUND.value, 1, debit.amount_minor)

    def _are_ours(self, order_nos: Iterable[str], app_ids: Iterable[str]) -> bool:
        of_our_apps = not self._app_ids or self._app_ids.issuperset(app_ids)
        return of_our_apps and (not self._prefix or all(map(str.startswith, order_nos, repeat(self._prefix))))

    def _of_payments(self, payments: PaymentBatch) -> Rows:
        line_nos, order_nos, ids, amounts, currency, times, _, date_only, settled = payments
        kind, first_ms = Kind.PAYMENT.value, min(times)
        if self._day(first_ms) == self._day(max(times)):
            self._add(first_ms, currency, kind, len(amounts), sum(amounts))
        else:
            for at_ms, amount in zip(times, amounts, strict=True):
                self._add(at_ms, currency, kind, 1, amount)
        seqs = range(self._seq + 1, self._seq + 1 + len(ids))
        self._seq += len(ids)
        if settled:
            self._settlements.add_payments(seqs, payments, settled)
        alike = repeat(kind), repeat(currency), repeat(Timing.DAY.value if date_only else None), repeat(None)
        return zip(seqs, line_nos, times, amounts, repeat(self._file), order_nos, ids, *alike, strict=False)

    def _of_line(self, line: Line) -> Rows:
        number, kind, order_no, ids, related, amount, currency, at_ms, is_total, _, _, app_id, date_only = line[:13]
        if kind is None or at_ms is None:
            self.other += 1
            self.other_minor[currency] += abs(amount)
            if line.settlement and self._are_ours([order_no] if order_no and line.settlement.related_id else (), ()):
                self._settlements.add_alone(line, line.settlement)
            if not line.debit:
                return ()
            self.debits += 1
        elif not self._are_ours([order_no] if order_no else (), [app_id or ""]):
            self.foreign += 1
            self.foreign_minor[currency] += 0 if is_total else line.signed_minor
            if line.settlement:
                self._settlements.add_foreign(line, line.settlement)
            return ()
        elif not is_total:
            self._add(at_ms, currency, str(kind), 1, amount)
        self._seq += 1
        if kind and line.settlement:
            self._settlements.add_money(self._seq, line, line.settlement)
        rare = pack_more(ids, related and [one for one in related if one not in ids], line.text, line.payer)
        more = as_json(rare) if rare else None
        self.has_more |= bool(rare)
        said = (
            RUNNING_TOTAL if is_total else str(kind or DEBIT),
            currency,
            Timing.DAY.value if date_only else None,
            more,
        )
        return [(self._seq, number, at_ms, amount, self._file, order_no, ids[0], *said)]

    def _add(self, at_ms: int, currency: str, kind: str, count: int, amount_minor: int) -> None:
        total = self.totals[self._day(at_ms), currency, kind]
        total[0] += count
        total[1] += amount_minor

    def _day(self, at_ms: int) -> date:
        return _day_of_quarter(at_ms // _QUARTER_HOUR_MS, self._zone)


@lru_cache(maxsize=4096)
def _day_of_quarter(quarter: int, zone: tzinfo) -> date:
    return from_ms(quarter * _QUARTER_HOUR_MS).astimezone(zone).date()


def stage_files(
    space: Workspace,
    account: str,
    files: list[RunFile],
    progress: Progress,
    *,
    is_fetched: bool,
    twin: Workspace | None,
) -> Staged:
    """Load the files, and fill in what reading tells about each. `twin` gets the same `lines`."""
    scope, loaders = space.store.settings.accounts.get(account) or Account(), []
    for number, file in enumerate(files):
        try:
            statement = open_kept(space.store.settings, account, file, progress)
            loader = load_file(space, number, statement, scope, twin)
            if failed := statement.control.refusal():
                raise failed
            if not is_fetched:  # a gateway would only send the same file again, and its money must be recorded
                _check_said_day(statement, file)
        except (Invalid, TooLarge) as refusal:
            raise file_refused(file.name, refusal) from None
        file.format, file.control, file.rows = statement.format, statement.control.status, statement.rows
        file.unknown_types = dict(statement.unknown_types)
        file.covers_ms = _covered(statement, file) if _is_understood(statement, loader) else None
        file.layout, file.remembers = layout_of(statement), is_worth_remembering(statement)
        how = [statement.options.to_mapping(), str(statement.options.zone), scope.app_ids, scope.order_prefix]
        file.reading = hashlib.sha256(json.dumps([*how, _sums_of(loader)], sort_keys=True).encode()).hexdigest()[:16]
        loaders.append(loader)
    # Pair them only after the digests are taken, since a file's reading must not depend on what the ledger holds.
    has_debits = any(one.debits for one in loaders)
    for number, refund in pair_debits(space, account, files) if has_debits else ():
        loaders[number].count_as_refund(refund)
    for file, loader in zip(files, loaders, strict=True):
        file.other_lines, file.foreign_lines, file.money = loader.other, loader.foreign, _money_of(loader)
    space.analyze(lines)
    if twin:
        space.lend(twin, lines, has_changed=has_debits)
    count = space.count(lines) if has_debits else sum(one.count for one in loaders)
    return Staged([one.totals for one in loaders], count, any(one.has_more for one in loaders))


def load_file(
    space: Workspace, number: int, statement: Statement, scope: Account, twin: Workspace | None = None
) -> Loader:
    """Read a statement into the tables `lines` and `settlements`, as the run's file of that number."""
    with spooled_settlements(space, number, keeps_zero_fees=bool(scope.agreed_rate)) as spool:
        loader = Loader(number, scope, space.store.settings.timezone, spool)
        space.load(lines, loader.rows(statement), twin)
    return loader


def as_staged(row: WorkRow, account: str | None) -> StagedLine:
    movement = line_movement(row, row.kind, account)
    return StagedLine(row.subject, row.file, row.seq % LINES_OF_A_FILE, row.line_no, movement)


def _money_of(loader: Loader) -> dict[str, dict[str, int]]:
    ours = Counter[str]()
    for (_, currency, kind), (_, amount_minor) in loader.totals.items():
        ours[currency] += -amount_minor if kind in OUTWARD else amount_minor
    return {
        currency: {
            "total_minor": ours[currency] + loader.foreign_minor[currency],
            "left_out_minor": loader.foreign_minor[currency],
            "other_minor": loader.other_minor[currency],
        }
        for currency in sorted({*ours, *loader.foreign_minor, *loader.other_minor} - {""})
    }


def _sums_of(loader: Loader) -> list[tuple[str, str, int, int]]:
    """Return what the lines add up to, which tells when a setting or a new release reads a file differently."""
    sums = defaultdict[tuple[str, str], list[int]](lambda: [0, 0])
    for (_, currency, kind), (count, amount_minor) in loader.totals.items():
        sums[currency, kind][0] += count
        sums[currency, kind][1] += amount_minor
    return sorted((*key, count, amount_minor) for key, (count, amount_minor) in sums.items())


def _zone_of(statement: Statement) -> tzinfo:
    return BEIJING if statement.format in ("wechat", "alipay") else statement.options.zone


def _check_said_day(statement: Statement, file: RunFile) -> None:
    """Refuse a file that has no line of the day given for it.

    A mistyped day would otherwise count as covered, and its real payments as missing.
    """
    if file.said_day and statement.interval:
        start, end = day_bounds(date.fromisoformat(file.said_day), _zone_of(statement))
        first, until = statement.interval
        if until <= start or end <= first:
            raise Invalid(
                "wrong_day",
                "None of its lines is of %(day)s: they begin on %(first)s. Give the right day, or leave the day out.",
                field="day",
                day=file.said_day,
                first=first.astimezone(_zone_of(statement)).date().isoformat(),
            )


def _is_understood(statement: Statement, loader: Loader) -> bool:
    """Return False if a file gave no line of money, and at least half of its rows are of an unknown type."""
    unknown = sum(statement.unknown_types.values())
    return bool(loader.totals or loader.foreign or not unknown or 2 * unknown < statement.rows)


def _covered(statement: Statement, file: RunFile) -> tuple[int, int] | None:
    """Return the period that a file covers. A given day decides what the lines leave open. A payout batch has none."""
    interval = statement.interval
    if file.said_day and (interval or not statement.rows):
        start, end = day_bounds(date.fromisoformat(file.said_day), _zone_of(statement))
        if interval and interval[0] < end and start < interval[1]:
            knows_better = interval[1] - interval[0] <= _LONGEST_DAY  # the same day, in the file's own zone
        else:
            knows_better = interval is not None and statement.format != "plain"  # a gateway's bill of another day
        interval = interval if knows_better else (start, end)
    return (to_ms(interval[0]), to_ms(interval[1])) if interval else None
