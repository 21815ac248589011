"""WeChat Pay's trade bill (交易账单), of the types ALL, SUCCESS and REFUND, and its funds bill (资金账单)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from closeout.clock import BEIJING
from closeout.errors import Refusal
from closeout.money import to_minor
from closeout.movements import FINAL_SUFFIX, PAYOUT_KINDS, BalanceKind, Kind
from closeout.statements.formats.other_rows import read_row
from closeout.statements.formats.reader import (
    Columns,
    FormatReader,
    Meaning,
    Vocabulary,
    derived_id,
    distinct,
    negative_payment,
    printable,
)
from closeout.statements.lines import ControlTotal, Line, PaymentBatch, Settlement, Settlements
from closeout.statements.tables import columns
from closeout.statements.tables.amounts import read_amount
from closeout.statements.tables.fees import Fees
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import Layout, plain_spelling
from closeout.statements.tables.table import Batch, Table

TRADE_BILL = Layout(
    "trade bill",
    {
        "order_no": "商户订单号",
        "payment_id": "微信订单号",
        "currency": "货币种类",
        "traded_at": "交易时间",
        "refunded_at": "退款申请时间",
        "app_id": "公众账号ID",
        "state": "交易状态",
        # The price includes coupons and the settled amount does not. The legacy layout has one figure for both.
        "price": "订单金额|总金额|应结订单金额",
        "settled": "应结订单金额|总金额",
        "refund_asked": "申请退款金额|退款金额",
        "refund_settled": "退款金额",
        "refund_id": "微信退款单号",
        "refund_no": "商户退款单号",
        "refund_state": "退款状态",
        "fee": "手续费",  # negative where it is returned with a refund
    },
    required=("order_no", "payment_id", "traded_at", "state", "price"),
    amounts=("price", "refund_asked"),
    times=("traded_at", "refunded_at"),
)
FUNDS_BILL = Layout(
    "funds bill",
    {
        "order_no": "业务凭证号",  # on a refund's row, the shop's number for the refund
        "payment_id": "微信支付业务单号",
        "flow_id": "资金流水单号",  # on a refund's row, the payment's id
        "booked_at": "记账时间",
        "business": "业务类型",
        "direction": "收支类型",
        "sum": "收支金额(元)|收支金额",
        "remark": "备注",
    },
    required=("payment_id", "booked_at", "business", "direction", "sum"),
    amounts=("sum",),
    times=("booked_at",),
)

_STATES = Vocabulary(
    {Kind.PAYMENT: "SUCCESS", Kind.REFUND: "REFUND"},
    reversals={Kind.REFUND: "REVOKED"},
    other="NOTPAY|CLOSED|USERPAYING|PAYERROR",
)
_REFUND_STATES = Vocabulary({Kind.REFUND: "|SUCCESS|PROCESSING"}, other="FAIL|CHANGE|REFUNDCLOSE|CLOSED|ABNORMAL")
_AMOUNT_FIELDS = ("price", "settled", "refund_asked", "refund_settled")
# A trailer's names, and the sums that they state. The first is the count of rows.
_TRADE_TOTALS = {
    "总交易单数": "count",
    "订单总金额": "price",
    "应结订单总金额": "settled",
    "总交易额": "settled",
    "申请退款总金额": "refund_asked",
    "退款总金额": "refund_settled",
    "总退款金额": "refund_settled",
}
_FUNDS_TOTALS = {"资金流水总笔数": "count", "收入金额": "收入", "支出金额": "支出"}
_FUNDS_TYPES = Vocabulary(
    {Kind.PAYMENT: "交易", Kind.REFUND: "退款"},
    balance={
        BalanceKind.FEE: "扣除交易手续费|退还交易手续费|手续费",
        BalanceKind.PAYOUT: "提现|自动提现|充值/提现",
        BalanceKind.PAYOUT_REVERSAL: "提现退票|提现失败|提现退回",
    },
    other="充值|网银充值|扫码充值|转账充值|分账|分账回退|冻结|解冻|企业付款|商家转账|现金红包",
)
# What moves the balance may be net of the fee. The remark then has the whole amount: 退款总金额10.00元;含手续费0.06元
_WHOLE_AMOUNT = re.compile(r"(?:结算|退款)总金额 ?(\d{1,12})\.(\d\d) ?元; ?含手续费", re.ASCII)
_SEPARATOR = re.compile(r"[,;\t]")  # none is allowed in a shop's numbers
_TRADE_ID = re.compile(r"\d{28}", re.ASCII)


class WeChatReader(FormatReader):
    format = "wechat"
    layouts = overlapping = (TRADE_BILL, FUNDS_BILL)

    def __init__(self) -> None:
        super().__init__()
        self.zone = BEIJING
        self.lists_every_payment = False

    def lines(self, table: Table) -> Iterator[Line | PaymentBatch]:
        return self._trades(table) if table.layout is TRADE_BILL else self._funds(table)

    def _trades(self, table: Table) -> Iterator[Line | PaymentBatch]:
        is_refund_bill = table.has("refunded_at")
        self.lists_every_payment |= not is_refund_bill
        summary, refunds = _Summary(table, _TRADE_TOTALS), _Refunds(table)
        meanings_of = columns.repeating(table, "state", _STATES.column(table, "state"))
        orders_of, ids_of = columns.names(table, "order_no"), columns.names(table, "payment_id", required=True)
        apps_of = columns.repeating(table, "app_id", columns.name(table, "app_id", free_text=True))
        currencies_of = columns.currencies(table, default="CNY")
        # In a REFUND bill, 交易时间 may be that of the payment.
        times = columns.Times(table, "refunded_at" if is_refund_bill else "traded_at", BEIJING)
        readers = {field: columns.amounts(table, field, required=field == "price") for field in _AMOUNT_FIELDS}
        fees, found = Fees(table, "fee"), Counter[str]()
        currencies = ["CNY"]
        for batch in table.batches("state", marker="`", aside=summary.take):
            meanings, currencies = meanings_of(batch), currencies_of(batch)
            amounts = {field: amounts_of(batch, currencies) for field, amounts_of in readers.items()}
            found.update({field: sum(column) for field, column in amounts.items()}, count=len(meanings))
            names = orders_of(batch), ids_of(batch)
            prices, settled = amounts["price"], amounts["settled"]
            if settled != prices:  # a coupon that the merchant funded never reaches the balance
                settled = [one or price for one, price in zip(settled, prices, strict=True)]
            settlements = Settlements(settled, fees.read_all(batch, currencies), [""] * len(prices))
            read = Columns(batch, meanings, *names, prices, currencies, times.read_all(batch), apps_of(batch))
            yield from read._replace(settlements=settlements).parts(partial(refunds.amended, batch, amounts))
        self.checks.extend(summary.checks(found, currencies[0]))

    def _funds(self, table: Table) -> Iterator[Line]:
        """Yield a line for each change of the balance. A trade's fee has a row of its own."""
        summary, found = _Summary(table, _FUNDS_TOTALS), Counter[str]()
        meaning_of, type_of = _FUNDS_TYPES.column(table, "business"), columns.text(table, "business")
        id_of, flow_of = columns.name(table, "payment_id", required=True), columns.name(table, "flow_id")
        remark_of, voucher_at = columns.text(table, "remark"), table.position("order_no")
        voucher_of, number_of = columns.name(table, "order_no"), columns.name(table, "payment_id", free_text=True)
        direction_of, sum_of = columns.text(table, "direction"), columns.amount(table, "sum")
        time_of = columns.Times(table, "booked_at", BEIJING).read

        def line_of(row: Row, meaning: Meaning) -> Line:
            kind, raw_type, unknown, balance = meaning
            direction, amount = direction_of(row), abs(sum_of(row, "CNY"))
            found[direction] += amount
            # A refund that comes back has failed. What else goes the wrong way is left to a person.
            if kind and direction != ("收入" if kind is Kind.PAYMENT else "支出"):
                kind = Kind.REFUND_REVERSAL if kind is Kind.REFUND and direction == "收入" else None
                raw_type, unknown = printable(f"{type_of(row)} {direction}"), kind is None
            net = amount if direction == "收入" else -amount
            if kind is None:
                line = Line(table.line, None, None, (), (), amount, "CNY", time_of(row), False, raw_type, unknown)
                return line._replace(settlement=_alone(balance, raw_type, net, number_of(row)))
            whole = _WHOLE_AMOUNT.match(unicodedata.normalize("NFKC", remark_of(row)))
            line = money_of(row, kind, raw_type, int(whole[1] + whole[2]) if whole else amount)
            return line.settled(line.signed_minor - net) if whole else line

        def money_of(row: Row, kind: Kind, raw_type: str | None, amount: int) -> Line:
            # The voucher is the last column. One that a person adds has no backtick, so its text trails the voucher.
            if voucher_at >= 0:
                row[voucher_at] = _SEPARATOR.split(row[voucher_at].strip())[0]
            business_no, voucher, at_ms = id_of(row), voucher_of(row), time_of(row)
            if kind is Kind.PAYMENT:
                return Line(table.line, kind, voucher or None, (business_no,), (), amount, "CNY", at_ms)
            # A refund names no order here, so it follows its payment.
            payment_id = business_no if _TRADE_ID.fullmatch(business_no) else flow_of(row)
            ids = distinct("" if business_no == payment_id else business_no, voucher)
            ids = ids or (derived_id((payment_id,), amount, at_ms),)
            return Line(table.line, kind, None, ids, distinct(payment_id), amount, "CNY", at_ms, False, raw_type)

        for batch in table.batches("direction", marker="`", aside=summary.take):
            for row in batch:
                line = read_row(table, row, meaning_of(row), line_of)
                # The bills of the merchant's operating and fee accounts look the same, and list no payment.
                self.lists_every_payment |= line.kind is Kind.PAYMENT
                yield line
        found["count"] = table.row_count
        self.checks.extend(summary.checks(found, "CNY"))


def _alone(kind: BalanceKind | None, word: str | None, net_minor: int, number: str) -> Settlement:
    """Return the settlement of a funds bill's row that is no order's money. A trade's fee has that trade's number."""
    if kind is BalanceKind.PAYOUT and net_minor > 0:
        kind = None if "充值" in (word or "") else BalanceKind.PAYOUT_REVERSAL
    if kind in PAYOUT_KINDS:
        return Settlement.alone(kind, "CNY", net_minor, own_id=number)
    return Settlement.alone(kind or BalanceKind.OTHER, "CNY", net_minor, related_id=number if kind else "")


class _Refunds:
    """Completes the lines that are not payments, whose ids and amount are in the refund columns."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._ids = [columns.name(table, "refund_id"), columns.name(table, "refund_no")]
        self._state = _REFUND_STATES.column(table, "refund_state") if table.has("refund_state") else None
        self._state_text = columns.text(table, "refund_state")

    def amended(self, batch: Batch, amounts: Mapping[str, list[int]], line: Line, place: int) -> Line:
        row = batch.row(place)
        if line.kind is Kind.PAYMENT:
            if line.amount_minor < 0:
                raise negative_payment(self._table, "price")
            return line
        amount = abs(amounts["refund_asked"][place] or line.amount_minor)
        if line.kind is None:
            return line._replace(amount_minor=amount)
        ids = distinct(*(found for id_of in self._ids if (found := id_of(row)) != "0"))
        line = line._replace(
            amount_minor=amount, ids=ids or (derived_id(line.ids, amount, line.at_ms),), related_ids=line.ids
        )
        if self._state and (state := self._state(row)).kind is None:
            failed = f"REFUND {state.raw_type}"
            return line._replace(kind=None, raw_type=failed, unknown_type=state.unknown, settlement=None)
        fee_minor = line.settlement.fee_minor if line.settlement else None
        line = line.settled(fee_minor, gross_minor=amounts["refund_settled"][place] or None)
        if ids and self._state_text(row).upper() == "SUCCESS":  # it outranks a notification that said ABNORMAL
            return line._replace(ids=(*ids, ids[0] + FINAL_SUFFIX))
        return line


class _Summary:
    """The control totals in a bill's last two lines (names, then figures). Concatenated bills have several pairs."""

    def __init__(self, table: Table, totals: Mapping[str, str]) -> None:
        self._table = table
        self._totals, self._count = totals, next(iter(totals))
        self._names: list[str] = []
        self._stated: list[dict[str, str]] = []

    def take(self, row: Row) -> bool:
        if self._names:
            figures = dict(zip(self._names, [*row, *[""] * len(self._names)], strict=False))
            self._stated.append({name: figures[name] for name in self._names if name in self._totals})
            self._names = []
            return True
        names = [plain_spelling(cell) for cell in row]
        self._names = names if self._count in names else []
        is_footer = bool(self._stated) and sum(map(bool, names)) == 1  # a note below the totals
        return bool(self._names) or is_footer

    def checks(self, found: dict[str, int], currency: str) -> list[ControlTotal]:
        stated: Counter[str] = Counter()
        for figures in self._stated:
            for name, cell in figures.items():
                try:
                    number = read_amount(cell, currency, 2, lambda: self._table.decimal_marks)
                    stated[name] += int(number) if name == self._count else to_minor(number, currency)
                except Refusal:
                    return [ControlTotal(name, None, found[self._totals[name]])]
        if not stated:
            return [ControlTotal(self._count, None, found["count"])]
        return [
            ControlTotal(name, figure, found[self._totals[name]], None if name == self._count else currency)
            for name, figure in stated.items()
        ]
