"""Checking each payment's fee against the account's agreed rate, and keeping the cases of those that are off."""

from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from sqlalchemy import ColumnElement, Float, Table, and_, case, cast, exists, false, func, or_, select

from closeout.clock import from_ms
from closeout.money import DIGITS
from closeout.movements import Kind
from closeout.orders.cases import IS_OPEN, Case, CaseKind, NewCase, end_cases, find_cases, open_cases_once, revise_case
from closeout.orders.ledger.entries import find_entries, of_transactions
from closeout.orders.ledger.storage import by_alias
from closeout.orders.model import Order, orders_by_number
from closeout.reconcile.comparison import PassContext, finding_row
from closeout.reconcile.diagnosis import Discrepancy
from closeout.reconcile.findings import Row, add_findings, order_side, sole_line_side
from closeout.reconcile.repeats import is_line_of
from closeout.reconcile.runs import RECONCILE, Action, FindingKind
from closeout.reconcile.settlements import of_file
from closeout.reconcile.staging import NO_ORDER
from closeout.reconcile.statements import withdrawn_among
from closeout.reconcile.workspace import Workspace, lines, settlements
from closeout.settings import DEFAULT_ACCOUNT, Settings
from closeout.settings.rates import Rate
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.balances import balance_lines
from closeout.store.tables.cases import cases
from closeout.store.tables.ledger import aliases, records
from closeout.store.tables.reconcile import statements

MOST_CASES = 50  # of one file. With more wrong fees the rate itself is in doubt, and one case stands for them all
MOST_FINDINGS = 1000  # of one file
# Gateways round up, down or in parts. The last digit allows for arithmetic in floating point.
_ROUNDING_MINOR = 1.000001
_KIND = CaseKind.FEE_MISMATCH
_MANY = "many"
_IS_DECIDED = cases.c.covers.is_not(None)


class WrongFee(NamedTuple):
    """A payment whose fee fits none of the rates."""

    line_no: int
    at_ms: int
    reference: str
    order_no: str | None
    amount_minor: int  # as the buyer paid it
    paid_currency: str
    currency: str  # of settlement
    gross_minor: int
    fee_minor: int

    def as_case(self, account: str, rates: Sequence[Rate], statement_id: int, order: Order | None) -> NewCase:
        rate, agreed_minor = _nearest(rates, self.gross_minor, self.fee_minor, self.currency)
        params = {
            "cause": "fee_too_high" if self.fee_minor > agreed_minor else "fee_too_low",
            "account": account,
            "listed_in": statement_id,
            "payment_id": self.reference,
            "rate": str(rate),
            "gross_minor": self.gross_minor,
            "fee_minor": self.fee_minor,
            "agreed_minor": agreed_minor,
        }
        subject, off_minor = f"{account}:{self.reference}:{self.fee_minor}", abs(self.fee_minor - agreed_minor)
        return NewCase(_KIND, subject, order and order.order_no, off_minor, self.currency, params)


def check_fees(space: Workspace, context: PassContext) -> None:
    """Store a finding for each wrong fee in a run's files. A real run opens cases too, once they are imported."""
    account = context.run.account or DEFAULT_ACCOUNT
    if not (rates := _rates_of(space.store.settings, account)):
        return
    for number in range(len(context.files)):
        is_wrong = of_file(number) & _is_wrong(settlements, rates)
        said = (lines.c[name] for name in ("line_no", "at_ms", "reference", "order_no", "amount_minor", "currency"))
        query = select(*said, *(settlements.c[name] for name in ("currency", "gross_minor", "fee_minor")))
        query = query.join_from(settlements, lines, lines.c.seq == settlements.c.seq).where(is_wrong)
        first = [WrongFee(*row) for row in space.conn.execute(query.order_by(settlements.c.seq).limit(MOST_FINDINGS))]
        count = space.conn.scalar(select(func.count()).where(is_wrong)) if len(first) == MOST_FINDINGS else len(first)
        with space.store.write(RECONCILE) as tx:
            add_findings(tx, context.run, _findings(tx, context, number, first, count or 0))


def end_unfounded_fee_cases(tx: Tx) -> int:
    """End the cases whose fee fits the rate as it is set now, or is in no imported statement. Return how many."""
    found = find_cases(tx, IS_OPEN, cases.c.kind == _KIND.value)
    withdrawn = withdrawn_among(tx, {one.params["listed_in"] for one in found}) if found else set()
    ended = [one.id for one in found if not _still_holds(tx, one, one.params["listed_in"] in withdrawn)]
    end_cases(tx, ended)
    return len(ended)


def _findings(tx: Tx, context: PassContext, file: int, wrong: Sequence[WrongFee], count: int) -> list[Row]:
    """Return the findings of a file's first wrong fees, of which it has `count`, and open their cases."""
    account, origin = context.run.account or DEFAULT_ACCOUNT, context.files[file]
    rates, name = _rates_of(tx.settings, account), context.file_names[origin.statement_id]
    wrong = _as_recorded(tx, wrong)
    orders = orders_by_number(tx, [one.order_no for one in wrong if one.order_no])
    wanted = [one.as_case(account, rates, origin.statement_id, orders.get(one.order_no or "")) for one in wrong]
    for_all = _case_for_many(account, rates, origin.statement_id, name, count)
    its_case = _cases_of(tx, wanted, for_all, opens=not context.rehearsal)
    rows = {}
    for one, new in zip(wrong, wanted, strict=True):
        if (standing := its_case.get(new.key)) and standing.resolved_at:
            continue
        found = Discrepancy(FindingKind.FEE_MISMATCH, Action.CASE, new.amount_minor, new.currency, dict(new.params))
        found.case_id, order = standing.id if standing else None, orders.get(one.order_no or "")
        paid = one.reference, one.amount_minor, one.paid_currency, from_ms(one.at_ms)
        (side,) = sole_line_side(*paid, account, origin._replace(line_no=one.line_no), name)
        side["fee"] = {key: new.params[key] for key in ("fee_minor", "agreed_minor", "rate")}
        about = {"order_no": one.order_no, "order_side": order and order_side(order, order.state), "money_side": [side]}
        # Its subject is not its order, which may have a finding of its own.
        rows[new.key] = finding_row(context, NO_ORDER + new.key, found, **about, line_money=[])
    return list(rows.values())


def _cases_of(tx: Tx, wanted: Sequence[NewCase], for_all: NewCase, *, opens: bool) -> dict[str, Case]:
    """Return the open or accepted case that stands for each wanted one, by its key: its own, or else `for_all`."""
    found = find_cases(tx, among(cases.c.key, [new.key for new in (*wanted, for_all)]), IS_OPEN | _IS_DECIDED)
    known = {one.key: one for one in found}
    unseen = [new for new in wanted if new.key not in known]
    are_many = len(unseen) + for_all.params["count"] - len(wanted) > MOST_CASES
    if opens:
        known |= {one.key: one for one in open_cases_once(tx, [for_all] if are_many else unseen)}
        end_cases(tx, [known[for_all.key].id] if for_all.key in known and not are_many else [])
    if are_many and for_all.key in known:
        known |= {new.key: known[for_all.key] for new in unseen}
    return known


def _as_recorded(tx: Tx, wrong: Sequence[WrongFee]) -> list[WrongFee]:
    """Give each payment the id and the order that the ledger has for it, which are the same for every file's line."""
    pairs = by_alias(tx, {one.reference for one in wrong})
    found = find_entries(tx, of_transactions({key for _, key in pairs})) if pairs else []
    payments = {entry.id: entry for entry in found if entry.kind == Kind.PAYMENT}
    known = {alias: payments[key] for alias, key in sorted(pairs, reverse=True) if key in payments}
    return [
        one._replace(reference=entry.reference, order_no=entry.order_no) if (entry := known.get(one.reference)) else one
        for one in wrong
    ]


def _case_for_many(account: str, rates: Sequence[Rate], statement_id: int, name: str, count: int) -> NewCase:
    params = {"cause": _MANY, "account": account, "listed_in": statement_id, "file": name, "count": count}
    return NewCase(_KIND, f"statement:{statement_id}", params=params | {"rate": _written(rates)})


def _still_holds(tx: Tx, about: Case, is_withdrawn: bool) -> bool:
    """Return whether a case's cause remains. The case of a whole file is counted again if the rate has changed."""
    params, rates = about.params, _rates_of(tx.settings, about.params["account"])
    if params["cause"] != _MANY:
        fee_minor, currency = params["fee_minor"], about.currency or ""
        exact = [rate.exact_fee_minor(params["gross_minor"], currency) for rate in _rates_in(rates, currency)]
        is_wrong = bool(exact) and all(abs(fee_minor - one) > _ROUNDING_MINOR for one in exact)
        return is_wrong and (not is_withdrawn or _is_listed(tx, params["payment_id"], fee_minor))
    if is_withdrawn or params["rate"] == _written(rates):
        return not is_withdrawn
    its_wrong_fees = (balance_lines.c.statement_id == params["listed_in"]) & _is_wrong(balance_lines, rates)
    if count := tx.conn.scalar(select(func.count()).where(its_wrong_fees)):
        revise_case(tx, about, None, params | {"count": count, "rate": _written(rates)})
    return bool(count)


def _is_listed(tx: Tx, payment_id: str, fee_minor: int) -> bool:
    """Return whether an imported statement lists this payment with this fee."""
    is_listed = exists().where(
        aliases.c.alias == payment_id,
        records.c.transaction_id == aliases.c.transaction_id,
        is_line_of(balance_lines, records),
        balance_lines.c.fee_minor == fee_minor,
        (statements.c.id == records.c.statement_id) & statements.c.imported_at.is_not(None),
    )
    return bool(tx.conn.scalar(select(is_listed)))


def _is_wrong(table: Table, rates: Sequence[Rate]) -> ColumnElement[bool]:
    """Return a condition on `settlements` or `balance_lines`: a payment's fee fits no rate of its currency."""
    gross, fee = cast(table.c.gross_minor, Float), cast(table.c.fee_minor, Float)
    # How many minor units a major one has.
    unit = case({code: 10**digits for code, digits in DIGITS.items() if digits != 2}, value=table.c.currency, else_=100)

    def is_off(rate: Rate) -> ColumnElement[bool]:
        return func.abs(fee - gross * float(rate.percent / 100) - float(rate.fixed) * unit) > _ROUNDING_MINOR

    applies = [table.c.currency == rate.currency if rate.currency else table.c.currency != "" for rate in rates]
    fits_none = and_(
        *(~its_own | is_off(rate) for rate, its_own in zip(rates, applies, strict=True)), or_(false(), *applies)
    )
    return (table.c.kind == Kind.PAYMENT.value) & table.c.fee_minor.is_not(None) & fits_none


def _nearest(rates: Sequence[Rate], gross_minor: int, fee_minor: int, currency: str) -> tuple[Rate, int]:
    """Return the rate that comes nearest to a fee, and what it would have charged."""
    exact = {rate: rate.exact_fee_minor(gross_minor, currency) for rate in _rates_in(rates, currency)}
    rate = min(exact, key=lambda one: abs(exact[one] - fee_minor))
    return rate, int(exact[rate].quantize(Decimal(1), ROUND_HALF_UP))


def _rates_of(settings: Settings, account: str) -> Sequence[Rate]:
    return known.agreed_rate if (known := settings.accounts.get(account)) else ()


def _rates_in(rates: Sequence[Rate], currency: str) -> list[Rate]:
    return [rate for rate in rates if rate.currency in (None, currency)]


def _written(rates: Sequence[Rate]) -> str:
    return " / ".join(map(str, rates))
