"""The short ways of a first read, for past orders and for plain payments, leave the same rows as the general one."""

import pytest

from closeout.shop.sources.intake import parse
from closeout.shop.sources.mirror import mirror, mirror_plain_payments
from closeout.shop.sources.reader import ShopReader
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store.tables.sources import source_echoes
from closeout.store.writes import insert_new
from tests.support.rehearsals import rows_after
from tests.support.shop_tables import CANCELLED, CLOSED, COMPLETED, PAID, PENDING, SHIPPED
from tests.support.world import SHOP


@pytest.mark.parametrize("mode", ["watch", "act"])
def test_a_page_of_payments_leaves_the_same_rows_either_way(shop, connect, mode):
    world = connect(shop.section(mode=mode))
    world.read()
    statuses = {"A1": PENDING, "A2": PAID, "A3": SHIPPED, "A4": COMPLETED, "closed": CLOSED, "echoed": PAID}
    for sn, status in statuses.items():
        shop.place(sn, status)
    world.read()
    world.place("foreign")
    with world.store.write(SHOP) as tx:
        insert_new(tx.conn, source_echoes, [{"order_no": "echoed", "earlier_ids": []}])
    for sn in (*statuses, "foreign"):
        shop.pay(sn)
    _, shard = ConfiguredSource(world.store.settings, "shop").shards
    with ShopReader(shard) as reader:
        rows = parse(reader, shard, reader.of_orders(shard, [*statuses, "foreign"]))
    rows.payments.sort(key=lambda one: one.order_no)

    def by_the_short_way(tx):
        left = mirror_plain_payments(tx, shard, rows)
        assert [one.order_no for one in left.payments] == ["closed", "echoed", "foreign"]
        mirror(tx, shard, left)

    short = rows_after(world, by_the_short_way, ignoring=["arrival"])
    assert short == rows_after(world, lambda tx: mirror(tx, shard, rows), ignoring=["arrival"])
    assert [row["order_no"] for row in short["ledger"]] == ["A1", "A2", "A3", "A4", "closed"]
    assert short["orders"][0]["state"] == ("paid" if mode == "act" else "pending")


@pytest.mark.parametrize("mode", ["watch", "act"])
def test_a_page_of_new_orders_leaves_the_same_rows_either_way(shop, connect, mode, monkeypatch):
    world = connect(shop.section(mode=mode, policy="goods"))
    world.read()
    world.pay("old 4")
    numbers = []
    for status in (PENDING, PAID, SHIPPED, COMPLETED, CLOSED, CANCELLED):
        for sn, minutes_ago in ((f"old {status}", 90), (f"new {status}", 0)):
            shop.place(sn, status, minutes_ago=minutes_ago, changed_minutes_ago=0)
            numbers.append(sn)
    shard, _ = ConfiguredSource(world.store.settings, "shop").shards
    with ShopReader(shard) as reader:
        rows = parse(reader, shard, reader.of_orders(shard, numbers))
    short = rows_after(world, lambda tx: mirror(tx, shard, rows))
    monkeypatch.setattr("closeout.shop.sources.mirror._history_among", lambda *_: [])
    assert short == rows_after(world, lambda tx: mirror(tx, shard, rows))
    assert len(short["source_rows"]) == 12
    assert [row["order_no"] for row in short["source_rows"] if row["late_ms"]] == ["old 4"]


@pytest.mark.parametrize("page_size", [3, 100])
def test_a_first_read_of_several_batches_reports_a_failed_write_and_then_loses_nothing(
    shop, connect, clock, monkeypatch, page_size
):
    numbers = [f"A{n}" for n in range(7)]
    shop.place("refunded", CLOSED, minutes_ago=90)
    shop.pay("refunded", minutes_ago=80)
    for age, sn in enumerate(numbers):
        shop.place(sn, SHIPPED, minutes_ago=70 - age)
        shop.pay(sn, minutes_ago=70 - age)
    shop.pay("refunded", minutes_ago=10, type="refund")
    world, failing = connect(shop.section(page_size=page_size)), {"A3"}

    def unless_failing(tx, shard, rows):
        assert not failing & rows.numbers()
        return mirror_plain_payments(tx, shard, rows)

    monkeypatch.setattr("closeout.shop.sources.intake._ROWS_PER_WRITE", 2)
    monkeypatch.setattr("closeout.shop.sources.intake.mirror_plain_payments", unless_failing)
    assert [failure.code for failure in world.read().values()] == ["source_internal_error"]
    assert [world.order(sn).paid_minor for sn in numbers] == [1000] * 3 + [0] * 4
    failing.clear()
    clock.advance(minutes=1)
    assert world.read() == {}
    assert [world.order(sn).paid_minor for sn in numbers] == [1000] * 7
    assert (world.order("refunded").paid_minor, world.order("refunded").refunded_minor, world.owed()) == (
        1000,
        1000,
        [],
    )
