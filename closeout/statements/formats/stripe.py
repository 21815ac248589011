"""Stripe: the Dashboard's exports of payments, balance history and payouts, and the itemized reports."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC

from closeout.errors import Invalid, Refusal
from closeout.movements import FAILED_SUFFIX, BalanceKind, Kind
from closeout.statements.formats.other_rows import read_row
from closeout.statements.formats.reader import (
    PAYMENT,
    FormatReader,
    Meaning,
    derived_id,
    distinct,
    negative_payment,
)
from closeout.statements.formats.stripe_layouts import (
    BALANCE,
    BALANCE_TYPES,
    CATEGORIES,
    ITEMIZED,
    ITEMIZED_PAYOUTS,
    OBJECT_ID,
    PAYMENTS,
    PAYOUTS,
    STATES,
)
from closeout.statements.formats.stripe_settlements import (
    ExportedPayments,
    excerpts_in_history,
    payout_lines,
    settler_of_balance,
    zone_of,
)
from closeout.statements.lines import Line
from closeout.statements.tables import columns
from closeout.statements.tables.fees import Fees
from closeout.statements.tables.grid import Row, whole_rows
from closeout.statements.tables.headers import plain_spelling
from closeout.statements.tables.table import Table
from closeout.statements.tables.times import looks_like_a_date

_CHARGE_ID = re.compile(r"\b(?:ch|py)_\w{1,60}", re.ASCII)
_AMOUNT = re.compile(r"\D{0,4}\d[\d\s.,']*\D{0,4}")
_DISPUTE_SUFFIX = "#dispute"
_MONEY_WITHDRAWN = {"lost", "needsresponse", "underreview"}  # an inquiry ("warning_…") takes none


class StripeReader(FormatReader):
    format = "stripe"
    layouts = (ITEMIZED, ITEMIZED_PAYOUTS, BALANCE, PAYOUTS, PAYMENTS)
    overlapping = (ITEMIZED, BALANCE, PAYMENTS)

    def lines(self, table: Table) -> Iterator[Line]:
        if table.layout in (PAYOUTS, ITEMIZED_PAYOUTS):
            self.lists_every_payment = False
            return payout_lines(table)
        _use_metadata_keys(table)
        if table.layout is PAYMENTS:
            return self._payments(table)
        names_payouts = table.layout is BALANCE and table.has("payout_id")
        return self._itemized(table, excerpts_in_history(self._itemized(table, set())) if names_payouts else set())

    def _payments(self, table: Table) -> Iterator[Line]:
        """Yield a line for each payment attempt, and further lines for the amounts refunded and disputed so far."""
        state_of = STATES.column(table, "state") if table.has("state") else lambda _: PAYMENT
        meaning_of, order_of = _for_this_store(table, state_of)
        id_of, intent_of = columns.name(table, "payment_id"), columns.name(table, "intent_id")
        session_of, captured_of = columns.text(table, "session_id"), columns.text(table, "captured")
        currency_of, gross_of = columns.currency(table), columns.amount(table, "gross")
        refunded_of = columns.amount(table, "refunded", required=False)
        disputed_of = columns.amount(table, "disputed", required=False)
        dispute_state_of, refund_date_of = columns.text(table, "dispute_state"), columns.text(table, "refunded_at")
        time_of = columns.Times(table, "created", UTC).read
        refund_time_of = columns.Times(table, "refunded_at", UTC).read if table.has("refunded_at") else time_of
        settlements = ExportedPayments(table)

        def line_of(row: Row, meaning: Meaning) -> Line:
            kind, raw_type, unknown, _ = meaning
            if kind and captured_of(row).lower() in ("false", "0"):
                kind, raw_type = None, "Uncaptured"
            order_no, currency, at_ms = order_of(row) or None, currency_of(row), time_of(row)
            if (gross := gross_of(row, currency)) < 0:
                raise negative_payment(table, "gross")
            ids = distinct(id_of(row), intent_of(row)) or (derived_id(kind, order_no, gross, currency, at_ms),)
            session = session_of(row)
            related = (session,) if session.startswith("cs_") and session.isprintable() and len(session) < 256 else ()
            return Line(table.line, kind, order_no, ids, related, gross, currency, at_ms, False, raw_type, unknown)

        for row in table.rows("created"):
            try:
                line = read_row(table, row, meaning_of(row), line_of)
            except Refusal:
                if table.has("state") or not _is_footer(table, row):
                    raise
                line = Line(table.line, None, None, (), (), 0, "", None, raw_type="")
            line = settlements.payment(row, line) if line.kind else line
            yield line
            if line.kind and (refunded := abs(refunded_of(row, line.currency))):
                at_ms = refund_time_of(row) if refund_date_of(row) else line.at_ms
                total = line._replace(kind=Kind.REFUND, amount_minor=refunded, at_ms=at_ms, running_total=True)
                yield settlements.taken_back(row, line, total)
            if line.kind and plain_spelling(dispute_state_of(row)) in _MONEY_WITHDRAWN:
                disputed = abs(disputed_of(row, line.currency)) or line.amount_minor
                ids = line.ids + _dispute_ids(line.ids)
                dispute = line._replace(kind=Kind.CHARGEBACK, ids=ids, amount_minor=disputed)
                yield settlements.taken_back(row, line, dispute)

    def _itemized(self, table: Table, excerpts: set[str]) -> Iterator[Line]:
        """Yield a line for each change of the balance, from an itemized report or the balance history."""
        is_history = table.layout is BALANCE
        # A payout's report lists the payments in that payout, not all the payments of those days.
        self.lists_every_payment &= is_history or not table.has("payout_id")
        self.zone, settle = zone_of(table, "created"), settler_of_balance(table, excerpts)
        type_of = _balance_types(table) if is_history else CATEGORIES.column(table, "category")
        meaning_of, order_of = _for_this_store(table, type_of)
        released = {} if is_history else _released_at_capture(table)
        source_of, transaction_of = columns.name(table, "payment_id"), columns.name(table, "transaction_id")
        charge_of = _charge_in_history(table) if is_history else columns.name(table, "charge_id")
        intent_of = columns.name(table, "intent_id")
        settlement = columns.currency(table), columns.amount(table, "gross")
        buyers = settlement
        if table.has("buyer_amount") and table.has("buyer_currency"):
            buyers = columns.currency(table, "buyer_currency"), columns.amount(table, "buyer_amount")
        buyer_amount_of, fee_of = columns.text(table, "buyer_amount"), Fees(table, "gross").read
        time_of = columns.Times(table, "created", self.zone).read

        def line_of(row: Row, meaning: Meaning) -> Line:
            kind, raw_type, unknown, balance = meaning
            currency_of, amount_of = buyers if buyer_amount_of(row) and balance is not BalanceKind.FEE else settlement
            order_no, currency, at_ms = order_of(row) or None, currency_of(row), time_of(row)
            # Stripe works out some fees to a fraction of a cent.
            amount = (fee_of(row, currency) or 0) if balance is BalanceKind.FEE else amount_of(row, currency)
            if amount < 0 and kind is Kind.PAYMENT:
                raise negative_payment(table, "gross")
            source, payment = source_of(row), distinct(charge_of(row), intent_of(row))
            if kind is Kind.PAYMENT:
                for rest in released.get(next(iter(payment), source), {}).values():
                    amount = max(0, amount - abs(amount_of(rest, currency)))
                ids, related = distinct(source, *payment, transaction_of(row)), distinct()
            elif kind is Kind.CHARGEBACK and raw_type:  # the payment failed
                related = payment or distinct(source, transaction_of(row))
                ids = tuple(one + FAILED_SUFFIX for one in related[:1])
            else:
                ids, related = distinct("" if source in payment else source, transaction_of(row)), payment
            ids = ids or (derived_id(kind, order_no, amount, currency, at_ms),)
            if kind is Kind.CHARGEBACK_REVERSAL or (kind is Kind.CHARGEBACK and not raw_type):
                ids += _dispute_ids(payment)
            money = abs(amount), currency, at_ms, False
            return settle(row, Line(table.line, kind, order_no, ids, related, *money, raw_type, unknown), meaning)

        return (read_row(table, row, meaning_of(row), line_of) for row in table.rows("created"))


def _is_footer(table: Table, row: Row) -> bool:
    """Return whether a row of payments is a remark or a sum: it has no date or id, and is no order's amount."""
    created, gross, order_no, *ids = (
        columns.text(table, field)(row) for field in ("created", "gross", "order_no", "payment_id", "intent_id")
    )
    if looks_like_a_date(created) or any(map(OBJECT_ID.fullmatch, ids)):
        return False
    return not _AMOUNT.fullmatch(gross) or (table.has("payment_id") and not order_no)


def _dispute_ids(payment_ids: tuple[str, ...]) -> tuple[str, ...]:
    """Return ids for a payment's dispute that every kind of file can give: the payments export lacks its own id."""
    return tuple(one + _DISPUTE_SUFFIX for one in payment_ids)


def _balance_types(table: Table) -> Callable[[Row], Meaning]:
    """Return a reader of a balance history row's meaning. Disputes and failed refunds are among its adjustments."""
    type_of, source_of = BALANCE_TYPES.column(table, "category"), columns.text(table, "payment_id")
    description_of = columns.text(table, "description")
    currency_of, gross_of = columns.currency(table), columns.amount(table, "gross")

    def read(row: Row) -> Meaning:
        meaning = type_of(row)
        if plain_spelling(meaning.raw_type or "") != "adjustment":
            return meaning
        source, description = source_of(row), description_of(row).lower()
        if source.startswith(("du_", "dp_")) or description.startswith(
            ("chargeback withdrawal", "chargeback reversal")
        ):
            if (gross := gross_of(row, currency_of(row))) < 0:
                return Meaning(Kind.CHARGEBACK)
            return Meaning(Kind.CHARGEBACK_REVERSAL if gross else None, meaning.raw_type)
        if source.startswith(("re_", "pyr_")) and gross_of(row, currency_of(row)) > 0:
            return Meaning(Kind.REFUND_REVERSAL, meaning.raw_type)
        return meaning

    return read


def _charge_in_history(table: Table) -> Callable[[Row], str]:
    """Return a reader of a balance history row's charge: its source, or the one that a dispute's description names."""
    source_of, type_of = columns.text(table, "payment_id"), columns.text(table, "category")
    description_of = columns.text(table, "description")

    def read(row: Row) -> str:
        found = _CHARGE_ID.fullmatch(source_of(row))
        if not found and plain_spelling(type_of(row)) == "adjustment":
            found = _CHARGE_ID.search(description_of(row))
        return found[0] if found else ""

    return read


def _metadata_positions(table: Table, key: str) -> list[int]:
    """Return the columns that hold a metadata key, the payment's first."""
    headers = (
        [f"{of}_metadata[{key}]" for of in ("payment", "refund")] if table.layout is ITEMIZED else [f"{key} (metadata)"]
    )
    spelled = [plain_spelling(cell) for cell in table.header.cells]
    return [spelled.index(header) for header in map(plain_spelling, headers) if header in spelled]


def _use_metadata_keys(table: Table) -> None:
    """Read the order number from the account's own keys, unless a person has named its column."""
    if "order_no" in table.options.columns:
        return
    own = [position for key in table.options.metadata_keys for position in _metadata_positions(table, key)]
    if own:
        usual = table.header.positions.get("order_no", ())
        own += [position for position in usual if "metadata" not in plain_spelling(table.header.cells[position])]
        table.header = replace(table.header, positions=table.header.positions | {"order_no": own})


def _for_this_store(
    table: Table, meaning_of: Callable[[Row], Meaning]
) -> tuple[Callable[[Row], Meaning], Callable[[Row], str]]:
    """Return readers of a row's meaning and order number that apply the account's `required_metadata`.

    A row with a different value belongs to another store. A row with no value names no order, though its ids may lead
    to one.
    """
    order_of = columns.name(table, "order_no", free_text=True)
    required = {}
    for key, value in table.options.required_metadata.items():
        if positions := _metadata_positions(table, key):
            required[positions[0]] = value
        elif table.has("order_no"):
            refusal = Invalid(
                "no_required_metadata",
                "The account requires the metadata %(key)s, and the file has no column for it. Export it again with"
                " that column: without it, another store's payments could be taken for this one's.",
                key=key,
            )
            raise table.placed(refusal)
    if not required:
        return meaning_of, order_of

    def meaning(row: Row) -> Meaning:
        is_foreign = any(row[position].strip() not in ("", value) for position, value in required.items())
        return Meaning(None, "another store") if is_foreign else meaning_of(row)

    def order_no(row: Row) -> str:
        return order_of(row) if all(row[position].strip() == value for position, value in required.items()) else ""

    return meaning, order_no


def _released_at_capture(table: Table) -> dict[str, dict[str, Row]]:
    """Return the `partial_capture_reversal` rows, keyed by their payment's first id and then by their own.

    For calls made with an API version before 2025-03-31, the `charge` row has the whole authorised amount, and such a
    row subtracts what was not captured. It is not a refund. It may be anywhere in the file, so finding it takes an
    extra pass.
    """
    category_at, width = table.position("category"), len(table.header.cells)
    charge_of, intent_of, own_id_of = (columns.text(table, one) for one in ("charge_id", "intent_id", "transaction_id"))
    released = defaultdict[str, dict[str, Row]](dict)
    for row in whole_rows(table.grid, table.header.line, width):
        is_release = plain_spelling(row[category_at]) == "partialcapturereversal"
        if is_release and (payment_id := charge_of(row) or intent_of(row)):
            released[payment_id][own_id_of(row)] = row
    return released
