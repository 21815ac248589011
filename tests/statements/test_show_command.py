import json

import pytest
from click.testing import CliRunner

from tests.support.bills import Entry, write_plain, write_wechat
from tests.support.provider_files import PLAIN, STRIPE_ITEMIZED
from webapp.cli import main


@pytest.fixture
def show(home):
    def invoke(*arguments, **settings):
        environment = {"CLOSEOUT_HOME": str(home), **settings}
        return CliRunner().invoke(main, ["statement", "show", *map(str, arguments)], env=environment)

    return invoke


def test_json_lists_the_format_the_control_the_totals_and_every_line(show, tmp_path, home):
    entries = [Entry("A1", "4201", 1000), Entry("A2", "4202", 250), Entry("A1", "501", 300, type="refund")]
    document = json.loads(show(write_wechat(tmp_path / "bill", entries), "--json").stdout)
    assert (document["format"], document["control"], len(document["lines"])) == ("wechat", "ok", 3)
    assert document["totals"] == {"CNY": {"payments": 2, "paid_minor": 1250, "refunds": 1, "refunded_minor": 300}}
    assert document["lines"][0] == {
        "kind": "payment",
        "order_no": "A1",
        "payment_id": "4201",
        "amount_minor": 1000,
        "currency": "CNY",
        "at": "2026-03-01T02:00:09.000Z",
    }
    assert not home.exists()


def test_a_failed_control_is_said_and_is_no_error(show, tmp_path):
    path = write_wechat(tmp_path / "bill", [Entry("A1", "4201", 1000)], rows_lost=47)
    as_text, as_json = show(path), show(path, "--json")
    assert (as_text.exit_code, as_json.exit_code, json.loads(as_json.stdout)["control"]) == (0, 0, "failed")
    assert "failed" in as_text.stdout and "should be 48, but the rows give 1" in as_text.stdout


def test_a_file_refused_at_its_end_prints_nothing(show, tmp_path):
    path = write_plain(tmp_path / "bill", (Entry(f"A{n}", f"P{n}", n) for n in range(2500)))
    assert len(json.loads(show(path, "--json").stdout)["lines"]) == 2500
    path.write_text(path.read_text() + "A,P,oops,CNY,2026-03-01,payment\n")
    result = show(path, "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Line 2502, column amount" in result.stderr


def test_the_text_names_unknown_types(show, tmp_path):
    (path := tmp_path / "report").write_text(STRIPE_ITEMIZED)
    text = show(path).stdout
    assert "Payments: 1 for 10.00 EUR" in text and "1 of the type 'windfall'" in text
    assert "windfall" not in json.loads(show(path, "--json", "--type", "windfall=other").stdout)["unknown_types"]


def test_the_option_outranks_the_installations_zone(show, tmp_path):
    (path := tmp_path / "plain").write_text(PLAIN.replace("order_no", "Ref"))

    def first_time(*arguments):
        result = show(path, "--json", "--column", "order_no=Ref", *arguments, CLOSEOUT_TIMEZONE="Asia/Shanghai")
        return json.loads(result.stdout)["lines"][0]["at"]

    assert (first_time(), first_time("--timezone", "UTC")) == ("2026-03-14T02:00:09.000Z", "2026-03-14T10:00:09.000Z")


def test_a_wrong_call_exits_2_and_a_missing_file_1(show, tmp_path):
    for option in (["--timezone", "Mars"], ["--column", "order_no"], ["--format", "bank"], ["--encoding", "x"]):
        assert show(tmp_path / "none", *option).exit_code == 2
    assert show(tmp_path / "none").exit_code == 1


def test_a_lines_fee_and_net_are_listed_and_the_fees_added_up(show, tmp_path):
    (path := tmp_path / "report").write_text(STRIPE_ITEMIZED)
    document = json.loads(show(path, "--json").stdout)
    fields = ("amount_minor", "currency", "fee_minor", "net_minor", "settlement_currency")
    assert [document["lines"][0][name] for name in fields] == [1000, "EUR", 50, 1030, "USD"]
    assert document["settled"] == {"USD": {"fees_minor": 1600, "payouts": 0, "paid_out_minor": 0}}
    assert "fee 0.50 USD, net 10.30 USD" in show(path).stdout
