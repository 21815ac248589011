"""`closeout source`, with no server running, and a source under `closeout up`."""

import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from closeout.shop.sources.acting import acting_since
from tests.support.installation import Installation
from tests.support.servers import wait_for
from tests.support.shop_routes import ShopRoutes
from tests.support.shop_tables import CLOSED, ORDERS, PAID, as_toml, orders_with
from webapp.cli import main


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def clock():
    return lambda: datetime.now(UTC)


@pytest.fixture
def closeout(shop, home, database_url):
    """Runs a command, with changes to the shop's section as keywords."""

    def run(*arguments, **changes):
        (home / "closeout.toml").write_text(as_toml(shop.section(**changes)))
        return CliRunner().invoke(
            main, list(map(str, arguments)), env={"CLOSEOUT_HOME": str(home)}, catch_exceptions=False
        )

    return run


def findings(result):
    return {one["order_no"]: (one["kind"], one["action"]) for one in json.loads(result.stdout)["findings"]}


def test_check_shows_rows_as_they_are_read_and_none_of_the_buyers_details(shop, closeout):
    shop.place(total="1234.5")
    shop.pay()
    result = closeout("source", "check", "shop", orders=ORDERS.format(table="orders").replace(" FROM", ", phone FROM"))
    assert (result.exit_code, "ignored: phone." in result.output, "1380" in result.output) == (0, True, False)
    assert f"pending 1,234.50 CNY {shop.run('SELECT created_at FROM orders')[0][0]}+08:00" in " ".join(
        result.stdout.split()
    )
    assert "payment-A1" in result.stdout


def test_check_shows_a_rows_deposit_and_timers(shop, closeout):
    shop.place()
    terms = "3 AS deposit, '2199-01-01 00:00' AS balance_deadline, 1 AS pay_on_delivery"
    terms += ", '2198-01-01 00:00' AS timer_review"
    shown = closeout("source", "check", "shop", orders=orders_with(terms)).stdout
    assert "7.00 CNY by 2199-01-01 00:00:00+08:00\n  paid on delivery\n  timers: review at 2198-01-01" in shown


@pytest.mark.parametrize(
    ("changes", "exit_code", "said"),
    [
        (
            {"orders": "SELECT sn AS order_no, status, created_at FROM orders"},
            1,
            "no column amount, currency, updated_at",
        ),
        ({"payments": "SELECT * FROM nowhere"}, 1, "refused the payments query: no such table: nowhere"),
        ({"url": "sqlite:////no/such/folder/shop.db"}, 1, "cannot be reached"),
        ({"statuses": {"1": "paid"}}, 1, "The status '0' has no mapping"),
        ({"timezone": "UTC"}, 0, "8.0 hours in the future, so the time zone UTC looks wrong"),
        ({"timezone": "Pacific/Kiritimati"}, 0, "is 6.0 hours old"),
        ({"amount_unit": "minor"}, 0, "Order A1: The column amount holds '10.5', which cannot be read"),
        ({"mode": "act"}, 0, "CLOSEOUT_SHOP_URL is not set"),
        ({"orders": ORDERS.format(table="t{0..9}")}, 1, "no such table: t9 (shard 9)"),
    ],
)
def test_check_names_what_is_wrong(shop, closeout, changes, exit_code, said):
    shop.place(total="10.5")
    result = closeout("source", "check", "shop", **changes)
    assert (result.exit_code, said in (result.stderr if exit_code else result.stdout)) == (exit_code, True), (
        result.output
    )


def test_an_unknown_source_is_refused_with_the_names_of_the_others(closeout):
    for command in ("check", "report", "sync", "preview"):
        result = closeout("source", command, "shpo")
        assert (result.exit_code, "There are: shop." in result.stderr) == (1, True)


@pytest.fixture
def troubled(shop):
    shop.place("fine", PAID, minutes_ago=100)
    shop.place("waiting", minutes_ago=1)
    shop.place("overdue", minutes_ago=100)
    shop.place("unnoticed", minutes_ago=100)
    shop.place("lost", CLOSED, minutes_ago=100, changed_minutes_ago=65)
    shop.place("twice", PAID, minutes_ago=100)
    shop.place("short", PAID, total="11", minutes_ago=100)
    shop.place("odd", status=9)
    for sn in ("fine", "unnoticed", "lost", "twice", "short", "stray"):
        shop.pay(sn, minutes_ago=80)
    shop.pay("twice", trade_no="again")


@pytest.mark.parametrize("mode", ["watch", "act"])
def test_the_report_answers_as_a_dry_run_and_stores_nothing(troubled, closeout, world, home, mode):
    result = closeout("source", "report", "shop", "--json", mode=mode)
    assert findings(result) == {
        "overdue": ("overdue_unpaid", "closed"),
        "unnoticed": ("paid_but_pending", "marked_paid"),
        "lost": ("paid_but_closed", "reopened"),
        "twice": ("duplicate_payment", "case"),
        "short": ("amount_mismatch", "case"),
        "stray": ("unknown_order", "case"),
    }
    document = json.loads(result.stdout)
    assert (result.exit_code, document["status"], document["source"]["unmapped"]) == (0, "dry_run", 1)
    assert document["source"]["timer"]["lag_max_ms"] == pytest.approx(300_000, abs=1000)
    assert (world.audit(), list(home.glob("report-*"))) == ([], [])


def test_the_plain_report_says_how_late_the_shops_timer_runs_and_what_was_left_out(troubled, closeout):
    result = closeout("source", "report", "shop")
    assert "own timer closed 1 order, late by 0:05:0" in result.stdout
    assert "Left out 1 row of orders, such as odd: The status '9' has no mapping" in result.stderr


def test_a_report_of_only_some_shards_says_so_and_fails(shop, closeout):
    shop.create("t0")
    shop.place(minutes_ago=100, table="t0")
    result = closeout("source", "report", "shop", "--json", orders=ORDERS.format(table="t{0..1}"))
    assert (result.exit_code, list(findings(result)), "(shard 1)" in result.stderr) == (1, ["A1"], True)


def test_a_statement_gives_findings_on_watched_orders_and_changes_none(shop, closeout, world, tmp_path):
    shop.place("A1", minutes_ago=10)
    shop.place("A2", CLOSED, minutes_ago=100)
    shop.place("A3", PAID, minutes_ago=10)
    shop.pay("A3")
    lines = [f"{sn},42{sn},10.00,CNY,{datetime.now(UTC).isoformat()}" for sn in ("A1", "A2", "A3")]
    (tmp_path / "bill.csv").write_text("\n".join(["order_no,payment_id,amount,currency,paid_at", *lines]))
    result = closeout("reconcile", tmp_path / "bill.csv", "--json")
    assert {no: kind for no, (kind, _) in findings(result).items()} == {
        "A1": "paid_but_pending",
        "A2": "paid_but_closed",
    }
    assert [world.state(sn) for sn in ("A1", "A2", "A3")] == ["pending", "closed", "paid"]
    assert (world.order("A3").paid_minor, world.events("A1"), world.events("A2")) == (1000, [], [])


def test_the_preview_prints_the_command_that_takes_over_the_backlog(troubled, closeout, world):
    assert "only watched" in closeout("source", "preview", "shop").stdout
    assert closeout("source", "take-over", "shop", "--approve", 3).exit_code == 1
    command = closeout("source", "preview", "shop", mode="act").stdout.splitlines()[-1]
    assert json.loads(closeout("sweep", "--json", mode="act").stdout)["closed"] == 0
    assert closeout(*command.partition("closeout ")[2].split(), mode="act").stdout == "Took over 3 orders.\n"
    assert json.loads(closeout("sweep", "--json", mode="act").stdout)["closed"] == 1
    assert [world.state(sn) for sn in ("overdue", "unnoticed", "waiting")] == ["closed", "paid", "pending"]


def wait_until_acting(installation):
    def is_acting():
        with installation.world.store.read() as tx:
            return acting_since(tx, "shop")

    installation.wait_for(is_acting, "the source to act, since an order from before that is backlog")


@pytest.mark.slow
def test_a_running_installation_closes_new_orders_and_leaves_the_backlog(shop, tmp_path, receiver):
    shop.place("old", minutes_ago=100)
    toml = '[policies.default]\npayment = "2s"\n' + as_toml(shop.section(mode="act", poll="1s"))
    with Installation(tmp_path / "running", toml=toml, with_redis=False, **receiver.settings) as installation:
        installation.up()
        wait_until_acting(installation)
        shop.pay("paid")
        shop.place("paid")
        shop.place("unpaid")
        wait_for(lambda: receiver.types("unpaid") and receiver.types("paid"), 60)
        assert [receiver.types(sn) for sn in ("old", "paid", "unpaid")] == [[], ["order.paid"], ["order.closed"]]


@pytest.mark.slow
def test_a_running_installation_with_no_endpoint_calls_the_shops_own_route(shop, tmp_path):
    with ShopRoutes(shop) as routes:
        toml = '[policies.default]\npayment = "2s"\n' + as_toml(shop.section(mode="act", poll="1s"))
        toml += f'[sources.shop.actions.close]\nurl = "{routes.actions()["close"]["url"]}"\n'
        with Installation(tmp_path / "running", toml=toml, with_redis=False) as installation:
            installation.up()
            wait_until_acting(installation)
            shop.place()
            wait_for(lambda: shop.run("SELECT status FROM orders") == [(CLOSED,)], 60)
    assert routes.called() == ["close"]


def test_the_report_holds_the_shop_to_the_statements_that_were_imported(shop, closeout, tmp_path):
    shop.place("lost", CLOSED, minutes_ago=100)
    for sn in ("fine", "refunded", "unlisted", "short"):
        shop.place(sn, CLOSED if sn == "refunded" else PAID)
        shop.pay(sn, trade_no="ch_short" if sn == "short" else None)
    shop.pay("refunded", type="refund")
    at = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
    refunds = {"lost": "0.00", "fine": "0.00", "refunded": "10.00", "another-shops": "0.00"}
    rows = [f"ch_{sn},{at},10.00,{refunded},cny,{sn}" for sn, refunded in refunds.items()]
    rows.append(f"ch_short,{at},9.00,0.00,cny,short")
    header = "id,Created date (UTC),Amount,Amount Refunded,Currency,order_no (metadata)"
    (tmp_path / "stripe.csv").write_text("\n".join([header, *rows, ""]))
    assert closeout("reconcile", tmp_path / "stripe.csv").exit_code == 0
    assert findings(closeout("source", "report", "shop", "--json")) == {
        "lost": ("paid_but_closed", "reopened"),
        "short": ("amount_mismatch", "case"),
        "unlisted": ("missing_payment", "waiting"),
    }


def test_preview_says_nothing_of_a_backlog_that_it_cannot_read(shop, closeout):
    shop.place()
    result = closeout("source", "preview", "shop", orders="SELECT sn AS order_no FROM orders")
    assert (result.exit_code, result.stdout, "no column status" in result.stderr) == (1, "", True)


def test_preview_shows_each_request_for_a_real_order_and_hides_its_secrets(shop, home, database_url):
    shop.place("A/1", minutes_ago=500)
    shop.place("A2")
    actions = """
        [sources.shop.actions.close]
        method = "PUT"
        url = "https://shop.example/orders/{order_no}"
        json = { status = "cancelled" }
        headers = { Authorization = "env:SHOP_AUTH" }
        [sources.shop.actions.mark_paid]
        url = "https://shop.example/pay?order={order_no}&trade={payment_id}&total={amount}"
    """
    (home / "closeout.toml").write_text(as_toml(shop.section()) + actions)
    env = {"CLOSEOUT_HOME": str(home), "SHOP_AUTH": "Basic c2VjcmV0"}
    shown = CliRunner().invoke(main, ["source", "preview", "shop"], env=env).stdout
    assert shown.partition("\n\n")[2].splitlines() == [
        "close, as it would be sent for order A/1:",
        "  PUT https://shop.example/orders/A%2F1",
        "  Authorization: ***",
        "  Content-Type: application/json",
        "",
        '  {"status": "cancelled"}',
        "",
        "mark_paid, as it would be sent for order A2:",
        "  POST https://shop.example/pay?order=A2&trade=PAYMENT_ID&total=10.00",
        "",
        "There is no action for reopen, complete: a person gets a case instead.",
    ]
    chosen = CliRunner().invoke(main, ["source", "preview", "shop", "--order", "A2"], env=env).stdout
    assert "PUT https://shop.example/orders/A2\n" in chosen
