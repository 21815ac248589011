"""A page of payments takes the short way for its plain ones, and leaves what `mirror` alone would leave."""

import pytest

from closeout.shop.sources.intake import parse
from closeout.shop.sources.mirror import mirror, mirror_plain_payments
from closeout.shop.sources.reader import ShopReader
from closeout.shop.sources.shards import ConfiguredSource
from closeout.store.tables.sources import source_echoes
from closeout.store.writes import insert_new
from tests.support.rehearsals import rows_after
from tests.support.shop_tables import CLOSED, COMPLETED, PAID, PENDING, SHIPPED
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
