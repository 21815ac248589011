"""Alipay's trade bill (业务明细) and account bill (账务明细): the zip as it is downloaded, or its detail file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from closeout.clock import BEIJING
from closeout.errors import Invalid
from closeout.movements import BalanceKind, Kind
from closeout.statements.formats.other_rows import read_row
from closeout.statements.formats.reader import (
    FormatReader,
    Meaning,
    Vocabulary,
    derived_id,
    distinct,
    negative_payment,
    printable,
)
from closeout.statements.lines import ControlTotal, Line, Settlement
from closeout.statements.tables import columns
from closeout.statements.tables.fees import Fees
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import Layout
from closeout.statements.tables.table import Table

DETAIL = Layout(
    "trade detail",
    {
        "order_no": "商户订单号",
        "payment_id": "支付宝交易号",
        "business": "业务类型",
        "finished_at": "完成时间",
        "price": "订单金额(元)",
        "received": "商家实收(元)",
        "refund_no": "退款批次号/请求号|退款批次号",
        "fee": "服务费(元)",  # negative where it is charged
    },
    required=("order_no", "payment_id", "business", "finished_at", "price", "received"),
    amounts=("price", "received"),
    times=("finished_at",),
)
ACCOUNT = Layout(
    "account detail",
    {
        "order_no": "商户订单号",
        "payment_id": "业务流水号",
        "entry_id": "账务流水号",
        "business": "业务类型",
        "booked_at": "发生时间",
        "income": "收入金额(+元)",
        "expense": "支出金额(-元)",
        "remark": "备注",
    },
    required=("order_no", "payment_id", "entry_id", "business", "booked_at", "income", "expense"),
    amounts=("income", "expense"),
    times=("booked_at",),
)
# Each zip holds a summary beside the detail file. It is recognised only so that it can be skipped.
SUMMARY = Layout("summary", {"payments": "交易订单总笔数", "refunds": "退款订单总笔数"}, ("payments", "refunds"))
ACCOUNT_SUMMARY = Layout("summary", {"count": "收入笔数", "sum": "收入金额(+元)"}, ("count", "sum"))

_TOTAL_NAMES = {Kind.PAYMENT: "交易", Kind.REFUND: "退款"}
_TYPES = Vocabulary(_TOTAL_NAMES)
_TOTAL = re.compile(r"#(交易|退款)合计: ?(\d{1,12})笔[^共]*共-?(\d[\d,]{0,20})(?:\.(\d\d?))?元", re.ASCII)
_ACCOUNT_TYPES = Vocabulary(
    {Kind.PAYMENT: "在线支付|交易付款", Kind.REFUND: "交易退款|退款|退款(交易退款)"},
    balance={BalanceKind.FEE: "收费|退费", BalanceKind.PAYOUT: "提现", BalanceKind.PAYOUT_REVERSAL: "提现退票"},
    other="充值|转账|分账|交易分账|退分账|保证金|红包退回|批量代发到账户|其它|其他",
)
_ACCOUNT_TOTAL = re.compile(r"#(收入|支出)合计: ?\d{1,12}笔[^共]*共[-+]?(\d[\d,]{0,20})(?:\.(\d\d?))?元", re.ASCII)
_FEE_OF_TRADE = re.compile(r"服务费 ?\[(\d{10,64})\]", re.ASCII)  # in the remark
_REFUND_SLOT_MS = 300_000
_BOOKING_SKEW_MS = 60_000  # how far the account bill's time for a refund may be from the trade bill's
_PERIOD_END = re.compile(r"[起终][始止]日期: ?\[(\d{4})年(\d\d?)月(\d\d?)日 (\d\d):(\d\d):(\d\d)\]")


class AlipayReader(FormatReader):
    format = "alipay"
    layouts = (DETAIL, ACCOUNT, SUMMARY, ACCOUNT_SUMMARY)
    overlapping = (DETAIL, ACCOUNT)

    def __init__(self) -> None:
        super().__init__()
        self.zone = BEIJING

    def lines(self, table: Table) -> Iterator[Line]:
        details = [other for other in table.family if other.layout in self.overlapping]
        if not details:
            raise Invalid(
                "summary_only",
                "This is the summary (汇总) of an Alipay bill. Give the whole zip, or its 业务明细 or 账务明细 file.",
            )
        if table not in details:
            return iter(())
        self.stated_interval = _period(table.titles) if len(details) == 1 else None
        return self._detail(table) if table.layout is DETAIL else self._account(table)

    def _detail(self, table: Table) -> Iterator[Line]:
        stated: dict[str, tuple[int, int]] = {}
        counts: Counter[Kind | None] = Counter()
        received: Counter[Kind | None] = Counter()

        def take_comment(row: Row) -> bool:
            if total := _TOTAL.match(_joined(row)):
                name, count, yuan, fen = total.groups("")
                stated[name] = int(count), _in_fen(yuan, fen)
            return _joined(row).startswith("#")

        meaning_of = _TYPES.column(table, "business")
        order_of, id_of = columns.name(table, "order_no"), columns.name(table, "payment_id", required=True)
        refund_of = columns.name(table, "refund_no")
        price_of, received_of = columns.amount(table, "price"), columns.amount(table, "received")
        time_of, fee_of = columns.Times(table, "finished_at", BEIJING).read, Fees(table, "fee", sign=-1).read

        def line_of(row: Row, meaning: Meaning) -> Line:
            kind, raw_type, unknown, _ = meaning
            trade_no, price, at_ms = id_of(row), price_of(row, "CNY"), time_of(row)
            if kind is Kind.PAYMENT and price < 0:
                raise negative_payment(table, "price")
            counts[kind] += 1
            received[kind] += (settled := received_of(row, "CNY"))
            ids: tuple[str, ...] = (trade_no,)
            related: tuple[str, ...] = ()
            if kind is Kind.REFUND:
                ids, related = (
                    (refund_of(row) or derived_id(trade_no, price, at_ms), *_refund_ids(trade_no, at_ms)),
                    ids,
                )
            order_no = order_of(row) or None
            line = Line(table.line, kind, order_no, ids, related, abs(price), "CNY", at_ms, False, raw_type, unknown)
            return line.settled(fee_of(row, "CNY"), gross_minor=settled) if kind else line

        for row in table.rows("finished_at", aside=take_comment):
            yield read_row(table, row, meaning_of(row), line_of)
        for kind, name in _TOTAL_NAMES.items():
            count, sum_minor = stated.get(name, (None, None))
            self.checks.append(ControlTotal(f"{name}合计", count, counts[kind]))
            self.checks.append(ControlTotal(f"{name}合计 商家实收", sum_minor, abs(received[kind]), "CNY"))

    def _account(self, table: Table) -> Iterator[Line]:
        """Yield a line for each change of the balance. A trade's fee has a row of its own."""
        stated: Counter[str] = Counter()
        found: Counter[str] = Counter()

        def take_comment(row: Row) -> bool:
            if total := _ACCOUNT_TOTAL.match(_joined(row)):
                stated[total[1]] += _in_fen(total[2], total[3] or "")
            return _joined(row).startswith("#")

        meaning_of, type_of = _ACCOUNT_TYPES.column(table, "business"), columns.text(table, "business")
        order_of, entry_of = columns.name(table, "order_no"), columns.name(table, "entry_id", required=True)
        trade_of, remark_of = columns.name(table, "payment_id"), columns.text(table, "remark")
        income_of, expense_of = (columns.amount(table, field, required=False) for field in ("income", "expense"))
        time_of = columns.Times(table, "booked_at", BEIJING).read

        def alone(row: Row, kind: BalanceKind | None, net: int) -> Settlement:
            if kind is BalanceKind.FEE:
                trade_no = named[1] if (named := _FEE_OF_TRADE.search(remark_of(row))) else trade_of(row)
                return Settlement.alone(kind, "CNY", net, own_id=entry_of(row), related_id=trade_no)
            if kind is BalanceKind.PAYOUT and net > 0:
                kind = BalanceKind.PAYOUT_REVERSAL
            own_id = (kind and trade_of(row)) or entry_of(row)
            return Settlement.alone(kind or BalanceKind.OTHER, "CNY", net, own_id=own_id)

        def line_of(row: Row, meaning: Meaning) -> Line:
            kind, raw_type, unknown, balance = meaning
            income, expense = abs(income_of(row, "CNY")), abs(expense_of(row, "CNY"))
            found.update({"收入": income, "支出": expense})
            # The same words, with the money going the other way, are the shop's own purchases and their refunds.
            if kind and (income > expense) != (kind is Kind.PAYMENT):
                kind, raw_type = None, printable(type_of(row))
            trade_no, at_ms = trade_of(row), time_of(row)
            ids, related = (trade_no if kind is Kind.PAYMENT and trade_no else entry_of(row),), distinct()
            around = at_ms - _BOOKING_SKEW_MS, at_ms + _BOOKING_SKEW_MS
            refund_ids = _refund_ids(trade_no, *around) if kind is Kind.REFUND and trade_no else ()
            if kind and kind is not Kind.PAYMENT:
                related = distinct(trade_no)
            named = order_of(row) or None, ids + refund_ids, related
            line = Line(table.line, kind, *named, abs(income - expense), "CNY", at_ms, False, raw_type, unknown)
            return line if kind else line._replace(settlement=alone(row, balance, income - expense))

        for row in table.rows("booked_at", aside=take_comment):
            yield read_row(table, row, meaning_of(row), line_of)
        self.checks.extend(ControlTotal(f"{way}合计", stated.get(way), found[way], "CNY") for way in ("收入", "支出"))


def _refund_ids(trade_no: str, *times_ms: int) -> tuple[str, ...]:
    """Return ids that both kinds of bill can give to one refund, made from its trade and its five minutes of the day.

    The account bill lacks the refund's number. Refunds that share such an id are in one day's bill, whose lines are
    never joined with each other.
    """
    return distinct(*(derived_id(Kind.REFUND, trade_no, at_ms // _REFUND_SLOT_MS) for at_ms in times_ms))


def _in_fen(yuan: str, fen: str) -> int:
    return int(yuan.replace(",", "") + fen.ljust(2, "0"))


def _joined(row: Row) -> str:
    return unicodedata.normalize("NFKC", ",".join(row)).strip(", \t")


def _period(titles: list[Row]) -> tuple[datetime, datetime] | None:
    """Return the period stated above the header, so that a day without trades still counts as covered."""
    ends = [tuple(map(int, end)) for row in titles for end in _PERIOD_END.findall(_joined(row))]
    with suppress(ValueError, OverflowError):
        start, end = (datetime(y, m, d, h, mi, s, tzinfo=BEIJING).astimezone(UTC) for y, m, d, h, mi, s in ends)
        return (start, end) if start < end else None
    return None
