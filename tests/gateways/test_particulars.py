"""Settings, and the ways in which each gateway differs from the rest."""

import gzip
from datetime import UTC, date, datetime

import pytest

from closeout.errors import Invalid
from closeout.gateways.causes import Rejected, Unsure
from closeout.gateways.protocol import Download, TradeState
from closeout.gateways.stripe import reports
from tests.support.standins.keys import keys_of
from tests.support.till import only

DAY, LATER = date(2026, 3, 1), datetime(2026, 3, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("remote", "changes", "complaint"),
    [
        ("wechat", {"mchid": None, "serial_no": None}, 'gateway = "wechat" needs mchid, serial_no'),
        ("wechat", {"apiv3_key": "hush"}, "apiv3_key: an APIv3 key has exactly 32 characters"),
        ("alipay", {"private_key": "hush"}, "private_key: it must be an RSA private key"),
        ("alipay", {"alipay_public_key": "hush"}, "alipay_public_key: it must be an RSA public key"),
        ("stripe", {"api_key": "hush\n"}, "api_key: it holds a space, a line break"),
        ("stripe", {"mchid": 42}, "has no use for mchid"),
        ("stripe", {"gateway": None}, "api_key is given but gateway is not"),
        ("shop", {"secret": None}, "needs secret, or shop_secret"),
    ],
    indirect=["remote"],
)
def test_a_missing_or_malformed_key_is_named_and_not_shown(connect, changes, complaint):
    with pytest.raises(Invalid, match=complaint) as raised:
        connect(**changes)
    assert "hush" not in str(raised.value)


@only("wechat")
def test_wechat_is_trusted_under_either_key_while_one_replaces_the_other(remote, connect):
    gateway = connect(public_key=keys_of("stranger").public_pem + keys_of("gateway").public_pem)
    for remote.signs_as in ("gateway", "stranger"):
        assert gateway.query("A1", remote.begin("A1")).state == TradeState.UNPAID


@only("wechat")
def test_wechat_spells_an_unknown_order_in_several_ways(remote, gateway):
    for remote.unknown_code in ("ORDER_NOT_EXIST", "ORDER_NOT_EXISTS", "ORDERNOTEXIST"):
        assert gateway.query("A1", "A1").state == TradeState.NOT_FOUND
    remote.unknown_code = "MCH_NOT_EXISTS"
    with pytest.raises(Unsure, match="MCH_NOT_EXISTS"):
        gateway.query("A1", "A1")


@only("wechat")
def test_a_wechat_service_provider_acts_for_one_sub_merchant(remote, connect):
    remote.sub_mchid = "1900000110"
    assert connect().shut("A1", remote.begin("A1")).state == TradeState.SHUT
    headers, body = remote.notification("A1")
    headers = {name.lower(): value for name, value in headers.items()}
    assert connect().read_notification(headers, body).references == ("A1",)
    for changes in ({"sub_mchid": "1900000111"}, {"app_ids": "wxother"}):
        with pytest.raises(Rejected, match="another merchant"):
            connect(**changes).read_notification(headers, body)


@only("wechat")
def test_wechats_bill_is_not_asked_for_before_its_time(remote, gateway, tmp_path):
    remote.bills[DAY], into = "交易时间".encode(), tmp_path / "bill"
    assert gateway.download_statement(DAY, into, now=datetime(2026, 3, 2, 1, tzinfo=UTC)) == Download.NOT_READY
    gateway.download_statement(DAY, into, now=LATER)
    assert gzip.decompress(into.read_bytes()) == remote.bills[DAY]


@only("alipay")
def test_an_alipay_bill_that_never_comes_is_a_day_with_no_trades(gateway, tmp_path):
    assert gateway.download_statement(DAY, tmp_path / "bill", now=LATER) == Download.NO_TRADES


@only("alipay")
def test_alipays_unsigned_refusal_of_an_unknown_app_is_understood(connect):
    with pytest.raises(Unsure, match=r"did not accept the account's keys \(isv.invalid-app-id\)"):
        connect(app_id="1").check()


@only("stripe")
@pytest.mark.parametrize(("currency", "at_stripe", "ours"), [("JPY", 500, 500), ("ISK", 500, 5), ("MGA", 500, 50_000)])
def test_stripes_own_minor_units_become_iso_ones(remote, gateway, currency, at_stripe, ours):
    remote.pay(reference := remote.begin("A1", at_stripe, currency))
    assert gateway.query("A1", reference).movements[0].amount_minor == ours


@only("stripe")
def test_money_that_stripe_holds_for_capture_is_waited_for(remote, gateway):
    remote.authorise(reference := remote.begin("A1"))
    assert gateway.query("A1", reference).state == TradeState.PROCESSING


@only("stripe")
def test_a_slow_stripe_report_is_picked_up_by_the_next_fetch(remote, gateway, tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "_POLL_SECONDS", (0,))
    remote.bills[DAY], remote.report_status = b"header\nline\n", "pending"
    assert gateway.download_statement(DAY, tmp_path / "bill", now=LATER) == Download.NOT_READY
    remote.report_status = "succeeded"
    assert gateway.download_statement(DAY, tmp_path / "bill", now=LATER) == Download.SAVED
    assert len(remote.runs) == 1
