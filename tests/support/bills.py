"""Statement files for tests, written from each format's description."""

import csv
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone

from closeout.money import to_major

BEIJING = timezone(timedelta(hours=8))
WECHAT_HEADER = (
    "交易时间,公众账号ID,商户号,特约商户号,设备号,微信订单号,商户订单号,用户标识,交易类型,交易状态,付款银行,货币种类,"
    "应结订单金额,代金券金额,微信退款单号,商户退款单号,退款金额,充值券退款金额,退款类型,退款状态,商品名称,商户数据包,"
    "手续费,费率,订单金额,申请退款金额,费率备注"
)
WECHAT_SUMMARY = "总交易单数,应结订单总金额,退款总金额,充值券退款总金额,手续费总金额,订单总金额,申请退款总金额"


@dataclass(frozen=True)
class Entry:
    order_no: str
    payment_id: str  # a refund's own id
    amount_minor: int
    at: datetime = datetime(2026, 3, 1, 2, 0, 9, tzinfo=UTC)
    type: str = "payment"
    currency: str = "CNY"
    app_id: str = "wx0000000000000001"
    refunds: str = "4200000000000000000000000000"  # the payment that a WeChat refund belongs to
    refund_state: str = "SUCCESS"
    fee_minor: int = 0  # in a WeChat bill


def write_plain(path, entries):
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["order_no", "payment_id", "amount", "currency", "paid_at", "type"])
        for e in entries:
            amount = to_major(e.amount_minor, e.currency)
            table.writerow([e.order_no, e.payment_id, amount, e.currency, e.at.isoformat(), e.type])
    return path


def write_wechat(path, entries, *, rows_lost=0):
    """A trade bill of type ALL. With `rows_lost`, its summary counts that many rows more than it has."""
    count, paid, refunded = rows_lost, 0, 0
    with path.open("w", encoding="utf-8-sig", newline="\r\n") as file:
        file.write(WECHAT_HEADER + "\n")
        for e in entries:
            refund = e.type == "refund"
            pays, returns = (0, e.amount_minor) if refund else (e.amount_minor, 0)
            count, paid, refunded = count + 1, paid + pays, refunded + returns
            cells = [f"{e.at.astimezone(BEIJING):%Y-%m-%d %H:%M:%S}", e.app_id, "1900000001", "0", ""]
            cells += [e.refunds if refund else e.payment_id, e.order_no, "oBuyer0000000000000000000001", "JSAPI"]
            cells += ["REFUND" if refund else "SUCCESS", "OTHERS", "CNY", _yuan(pays), "0.00"]
            cells += [e.payment_id, f"R{e.payment_id}"] if refund else ["0", "0"]
            cells += [_yuan(returns), "0.00", *(["ORIGINAL", e.refund_state] if refund else ["", ""])]
            cells += ["龙井茶", "", f"{e.fee_minor / 100:.5f}", "0.60%", _yuan(pays), _yuan(returns), ""]
            file.write(_marked(cells))
        file.write(WECHAT_SUMMARY + "\n")
        file.write(_marked([count, _yuan(paid), _yuan(refunded), "0.00", "0.00000", _yuan(paid), _yuan(refunded)]))
    return path


def _yuan(fen):
    return f"{fen // 100}.{fen % 100:02}"


def _marked(cells):
    return ",".join(f"`{cell}" for cell in cells) + "\n"
