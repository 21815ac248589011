"""The lines and control totals of a statement, in one form for every format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from closeout.clock import from_ms
from closeout.errors import Invalid
from closeout.money import format_money
from closeout.movements import OUTWARD, PAYOUT_KINDS, BalanceKind, Kind, Movement

DEBIT = "debit"  # the `raw_type` of a bank's debit
MAX_LINE_TEXT = 2000  # characters of a line's `text` that are kept
MAX_PAYER = 140  # as in ISO 20022


class Settlement(NamedTuple):
    """What a line did to the money that the gateway holds for the shop, in the currency in which it holds it."""

    currency: str
    gross_minor: int  # negative where money leaves; 0 for a fee that stands alone
    fee_minor: int | None = None  # negative where a fee is returned; None if the row states none
    payout_id: str | None = None  # of the payout that the line is, or is part of
    kind: BalanceKind | None = None  # only in a line that moves no order's money
    due_ms: int | None = None  # when the gateway expects that payout to reach the bank
    is_excerpt: bool = False  # the file may list only some of that payout's lines
    related_id: str | None = None  # the trade whose own fee this is, or another id by which a bank may name this payout
    own_id: str | None = None  # a payout's id, also in its reversal; else an id that no other row of the provider's has

    @classmethod
    def alone(
        cls,
        kind: BalanceKind,
        currency: str,
        amount_minor: int,
        fee_minor: int | None = None,
        *,
        own_id: str = "",
        payout_id: str = "",
        related_id: str = "",
    ) -> "Settlement":
        """Return the settlement of a row that moves no order's money. A negative amount is one that leaves.

        Files differ in the sign that they give to a payout, so there the kind decides.
        """
        if kind is BalanceKind.FEE:
            amount_minor, fee_minor = 0, (fee_minor or 0) - amount_minor
        elif kind is BalanceKind.PAYOUT:
            amount_minor, payout_id = -abs(amount_minor), own_id
        elif kind is BalanceKind.PAYOUT_REVERSAL:
            amount_minor, payout_id = abs(amount_minor), payout_id or own_id
        said = currency, amount_minor, fee_minor, payout_id or None, kind
        return cls(*said, related_id=related_id or None, own_id=own_id or None)

    @property
    def net_minor(self) -> int:
        return self.gross_minor - (self.fee_minor or 0)


class Settlements(NamedTuple):
    """The settlements of a `PaymentBatch`, by column. They are in the batch's currency."""

    gross_minor: Sequence[int]
    fees_minor: Sequence[int | None]
    payout_ids: Sequence[str]  # "" for none

    def part(self, rows: slice) -> "Settlements":
        return Settlements(self.gross_minor[rows], self.fees_minor[rows], self.payout_ids[rows])

    def of_row(self, place: int, currency: str) -> Settlement:
        return Settlement(currency, self.gross_minor[place], self.fees_minor[place], self.payout_ids[place] or None)


class Line(NamedTuple):
    """One movement of money that a statement lists, or a row that moves no order's money.

    A bank does not know what its money is for. Its credit is a payment whose `text` may name orders, and which mostly
    has no `order_no`. Its debit may be a refund or the rent, so it has no `kind` and is marked as `debit`.
    """

    line: int  # in the file, from 1. A row that holds a payment and its refunds gives two lines with one number
    kind: Kind | None  # None for a row that moves no order's money: a fee, a payout, a failed attempt
    order_no: str | None
    ids: tuple[str, ...]  # the main one first; empty only where `kind` is None
    related_ids: tuple[str, ...]
    amount_minor: int  # never negative
    currency: str  # "" only where `kind` is None
    at_ms: int | None  # None only where `kind` is None
    running_total: bool = False
    raw_type: str | None = None  # the provider's own word, on reversals and where `kind` is None
    unknown_type: bool = False  # we do not know that word, so a person should look
    app_id: str | None = None
    date_only: bool = False  # `at_ms` is the start of a day, and the file gives no time of day
    text: str = ""  # a bank's free text, in which to look for order numbers. "\n" stands where the bank broke a line
    payer: str = ""  # the other party's name, for a person to read. For a debit it is the payee
    # Money that left a bank account. Although `kind` is None, the line has its ids, amount, currency and time, so it
    # can be paired with a recorded refund: `line._replace(kind=Kind.REFUND).movement()`.
    debit: bool = False
    settlement: Settlement | None = None  # None if the file says nothing of it, or the row changes no balance

    @property
    def shown_kind(self) -> str:
        """Return "payment", "refund", "chargeback" or "other". A reversal is shown as "other"."""
        return self.kind.value if self.kind and self.raw_type is None else "other"

    @property
    def signed_minor(self) -> int:
        return -self.amount_minor if self.kind in OUTWARD else self.amount_minor

    @property
    def telling_settlement(self) -> Settlement | None:
        """Return the settlement unless it only repeats the line: no fee, no payout and no other amount."""
        said = self.settlement
        if said and not (said.kind or said.fee_minor or said.payout_id):
            return None if (said.currency, said.gross_minor) == (self.currency, self.signed_minor) else said
        return said

    def settled(
        self, fee_minor: int | None, payout_id: str | None = None, *, gross_minor: int | None = None, currency: str = ""
    ) -> "Line":
        """Return this line of an order's money with its settlement. The gross and currency default to the line's."""
        gross_minor = abs(self.amount_minor if gross_minor is None else gross_minor)
        money = currency or self.currency, -gross_minor if self.kind in OUTWARD else gross_minor, fee_minor
        return self._replace(settlement=Settlement(*money, payout_id or None))

    def movement(self, account: str | None = None) -> Movement:
        if self.kind is None or self.at_ms is None:
            raise ValueError("this line moves no order's money")
        return Movement(
            self.kind,
            self.ids,
            self.amount_minor,
            self.currency,
            self.order_no,
            from_ms(self.at_ms),
            account,
            self.related_ids,
            self.running_total,
            self.date_only,
            self.text,
            self.payer,
        )


class PaymentBatch(NamedTuple):
    """Consecutive ordinary payments, stored by column so that a large file needs no Python code per line.

    An ordinary payment has an order number and one id. All those of a batch have the same currency.
    """

    lines: Sequence[int]
    order_nos: Sequence[str]
    ids: Sequence[str]
    amounts_minor: Sequence[int]
    currency: str
    times_ms: Sequence[int]
    app_ids: Sequence[str]  # "" for none
    date_only: bool = False
    settlements: Settlements | None = None

    def one_by_one(self) -> Iterator[Line]:
        columns = (self.lines, self.order_nos, self.ids, self.amounts_minor, self.times_ms, self.app_ids)
        for place, (line, order_no, one_id, amount, at_ms, app_id) in enumerate(zip(*columns, strict=True)):
            said = line, Kind.PAYMENT, order_no, (one_id,), (), amount, self.currency, at_ms
            settlement = self.settlements and self.settlements.of_row(place, self.currency)
            yield Line(*said, app_id=app_id or None, date_only=self.date_only, settlement=settlement)


@dataclass(slots=True)
class Totals:
    """The counts and sums of a statement's lines in one currency. Chargebacks and reversals are left out."""

    payments: int = 0
    paid_minor: int = 0
    refunds: int = 0
    refunded_minor: int = 0


@dataclass(slots=True)
class SettledTotals:
    """A statement's fees and payouts in one currency, each net of what was returned."""

    fees_minor: int = 0
    payouts: int = 0
    paid_out_minor: int = 0

    def add(self, settlement: Settlement) -> None:
        self.fees_minor += settlement.fee_minor or 0
        if settlement.kind in PAYOUT_KINDS:
            self.payouts += settlement.kind is BalanceKind.PAYOUT
            self.paid_out_minor -= settlement.gross_minor


@dataclass(frozen=True, slots=True)
class ControlTotal:
    """One figure that a file states about itself, beside what its rows add up to."""

    name: str  # in the file's own words
    expected: int | None  # None if the file ends before it states the figure
    found: int
    currency: str | None = None  # None for a count

    def written(self, figure: int) -> str:
        return format_money(figure, self.currency) if self.currency else str(figure)


@dataclass(frozen=True, slots=True)
class Control:
    checks: tuple[ControlTotal, ...] = ()

    @property
    def failures(self) -> list[ControlTotal]:
        return [check for check in self.checks if check.expected != check.found]

    @property
    def status(self) -> Literal["ok", "failed", "none"]:
        return "failed" if self.failures else "ok" if self.checks else "none"

    def refusal(self) -> Invalid | None:
        """Return the error that refuses the file if a control total failed, or else None."""
        if not self.failures:
            return None
        check = self.failures[0]
        if check.expected is None:
            return Invalid(
                "control_failed",
                "The file is cut off: it ends without its control totals (%(name)s). Download it again.",
                name=check.name,
            )
        return Invalid(
            "control_failed",
            "The control totals do not agree: %(name)s should be %(expected)s, but the rows give %(found)s."
            " The file is cut off or was edited. Download it again.",
            name=check.name,
            expected=check.written(check.expected),
            found=check.written(check.found),
        )
