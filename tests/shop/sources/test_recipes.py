"""The sections printed in docs/recipes.md, run on tables with each project's columns and indexes."""

import json
import re
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from closeout.movements import Route
from closeout.shop.delivery.preview import preview_actions
from closeout.shop.sources.checking import check_source
from closeout.shop.sources.shards import ConfiguredSource
from tests.support.mysql import MYSQL_KINDS
from tests.support.recipe_shops import SHOPS

PAGE = Path(__file__).parents[3] / "docs" / "recipes.md"
RECIPES = dict(re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))
PLACED = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture(params=MYSQL_KINDS)
def kind(request):
    return request.param


def blocks(recipe, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", recipe, re.DOTALL))


@pytest.fixture
def following(empty_shop, connect, clock, monkeypatch):
    """Makes a shop's tables, runs further statements on them, and gives a world that follows its recipe."""
    monkeypatch.setenv("SHOP_AUTH", "the shop's secret")

    def make(name, *changes):
        for statement in filter(str.strip, [*f"{SHOPS[name]};{blocks(RECIPES[name], 'sql')}".split(";"), *changes]):
            empty_shop.run(statement)
        printed = tomllib.loads(blocks(RECIPES[name], "toml"))
        section = printed.pop("sources")["shop"]
        clock.advance(days=7)
        return connect(section | {"url": re.sub(r"^[^?]*", empty_shop.url, section["url"])}, **printed)

    return make


@pytest.mark.parametrize("name", SHOPS)
def test_a_recipe_reads_its_shop_and_needs_only_the_indexes_that_it_names(name, following, clock):
    world = following(name)
    shop = ConfiguredSource(world.store.settings, "shop")
    check = check_source(world.store.settings, shop, clock())
    assert (check.errors, len(check.orders)) == ([], 3)
    assert [warning.code for _, warning in check.warnings] == ["source_no_close"] * (name in ("litemall", "yudao"))
    assert world.read() == world.read() == {}
    one, two, three = (world.order(number) for number in "123")
    assert (one.state, one.amount_minor, one.paid_minor) == ("pending", 1999, 0)
    assert (one.created_at, one.deadline) == (PLACED, PLACED + shop.payment_timeout)
    assert "The Buyer" in one.metadata.values()
    assert (two.paid_at, two.paid_minor, two.refunded_minor) == (PLACED, 1999, 500 if shop.source.refunds else 0)
    assert (three.state, three.close_reason) == ("closed", "unpaid")
    if name != "macrozheng/mall":
        assert three.closed_at == PLACED + timedelta(hours=9)
    assert (world.source_status().problems, world.owed()) == ([], [])


ROUTES = {
    "WooCommerce": [
        ("close", "PUT /wp-json/wc/v3/orders/1", {"status": "cancelled"}),
        ("mark_paid", "PUT /wp-json/wc/v3/orders/1", {"status": "pending", "set_paid": True}),
        ("reopen", "PUT /wp-json/wc/v3/orders/1", {"status": "pending"}),
    ],
    "Magento 2": [
        ("close", "POST /rest/all/V1/orders/11/cancel", None),
        ("mark_paid", "POST /rest/all/V1/order/11/invoice", {"capture": False}),
    ],
    "macrozheng/mall": [
        ("close", "POST /order/cancelUserOrder?orderId=11", None),
        ("mark_paid", "POST /order/paySuccess?orderId=11&payType=1", None),
    ],
    "litemall": [("mark_paid", "POST /admin/order/pay", {"orderId": 11, "newMoney": "19.99"})],
    "yudao": [("mark_paid", "POST /app-api/trade/order/update-paid", {"merchantOrderId": "11", "payOrderId": 21})],
}


@pytest.mark.parametrize("name", SHOPS)
def test_a_recipes_actions_name_an_order_as_the_shops_routes_do(name, following):
    world = following(name)
    world.read()
    previews = preview_actions(world.store, ConfiguredSource(world.store.settings, "shop"), "1")
    assert [
        (action, f"{request.method} {request.url.partition('example.com')[2]}", json.loads(request.body or "null"))
        for action, _, request, _ in previews
    ] == ROUTES[name]


def test_woocommerce_times_only_pending_orders_from_a_checkout_and_from_their_last_change(following):
    rows = [
        ("wc-pending", "store-api"),
        ("wc-pending", "admin"),
        ("wc-pending", "subscription"),
        ("wc-pending", "rest-api"),
        ("wc-failed", "checkout"),
        ("wc-on-hold", "checkout"),
    ]
    orders = (
        f"({n}, '{status}', 'EUR', 'shop_order', 1, '2026-03-01 00:00', '2026-03-01 00:50', 0, '')"
        for n, (status, _) in enumerate(rows, 10)
    )
    origins = (f"({n}, {n}, '{via}', NULL)" for n, (_, via) in enumerate(rows, 10))
    world = following(
        "WooCommerce",
        f"INSERT INTO wp_wc_orders VALUES {', '.join(orders)}",
        f"INSERT INTO wp_wc_order_operational_data VALUES {', '.join(origins)}",
    )
    world.read()
    assert [world.order(str(n)).deadline for n in range(10, 16)] == [PLACED + timedelta(minutes=110), *[None] * 5]


def test_magento_counts_from_the_last_change_and_takes_only_a_capture_for_a_payment(following):
    rows = [
        "'pending_payment', 'pending_payment', NULL, NULL",
        "'new', 'pending', NULL, NULL",
        "'processing', 'processing', NULL, NULL",  # authorised
        "'processing', 'processing', 10, NULL",
        "'processing', 'processing', 10, 9.99",  # the rest was cancelled
        "'holded', 'holded', 19.99, NULL",
    ]
    columns = "entity_id, increment_id, state, status, base_total_paid, base_total_canceled, created_at, updated_at"
    values = (f"({n}, '{n}', {row}, '2026-03-01 08:00', '2026-03-01 10:00')" for n, row in enumerate(rows, 20))
    world = following("Magento 2", f"INSERT INTO sales_order ({columns}) VALUES {', '.join(values)}")
    world.read()
    orders = [world.order(str(n)) for n in range(20, 26)]
    assert [(order.state, order.amount_minor, order.deadline) for order in orders] == [
        ("pending", 1999, PLACED + timedelta(hours=10)),
        *[("pending", 1999, None)] * 3,
        ("paid", 1000, None),
        ("paid", 1999, None),
    ]
    assert {order.currency for order in orders} == {"USD"}


def test_malls_timer_has_no_lag_to_show_and_spares_a_deleted_order(following):
    world = following("macrozheng/mall", "UPDATE oms_order SET delete_status = 1 WHERE id = 11")
    world.read()
    assert (world.source_status().shop_timer.count, world.order("1").deadline) == (0, None)


def test_litemall_also_has_the_refunds_that_are_made_before_shipping(following):
    refund = "order_status = 203, refund_amount = 19.99, refund_time = update_time, end_time = update_time"
    world = following("litemall", "DELETE FROM litemall_aftersale", f"UPDATE litemall_order SET {refund} WHERE id = 12")
    world.read()
    assert (world.order("2").close_reason, world.order("2").refunded_minor, world.owed()) == ("refunded", 1999, [])


def test_only_one_of_yudaos_four_cancellations_is_a_timeout(following):
    values = (
        f"({kind}, 'C{kind}', 40, {kind}, 1, NULL, '2026-03-05 08:00', '2026-03-01 08:00', '2026-03-05 08:00', '')"
        for kind in (20, 30, 40)
    )
    world = following("yudao", f"INSERT INTO trade_order VALUES {', '.join(values)}")
    world.read()
    assert [world.order(f"C{kind}").close_reason for kind in (20, 30, 40)] == ["refunded", "cancelled", "cancelled"]
    lag = world.source_status().shop_timer
    assert (lag.count, lag.worst_ms) == (1, 7 * 3_600_000)


def test_a_statements_lines_find_yudaos_orders_by_the_numbers_of_its_payment_module(following):
    world = following("yudao")
    world.read()
    world.pay("P1", 1999, "2026001", route=Route.STATEMENT, account="alipay", at=PLACED)
    world.pay("P3", 1999, "42001", route=Route.STATEMENT, account="wechat", at=PLACED)
    assert ([world.order(number).paid_minor for number in "12"], world.owed()) == ([1999, 1999], [])
