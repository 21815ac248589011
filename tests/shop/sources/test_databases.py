"""What must hold on every kind of shop database."""

import os
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from closeout.orders.model import find_orders
from closeout.shop.sources import databases
from closeout.shop.sources.checking import check_source
from closeout.shop.sources.databases.protocol import DriverError
from closeout.shop.sources.shards import ConfiguredSource, SourceFailure
from tests.support.mysql import MYSQL_KINDS, PASSWORD
from tests.support.servers import free_port
from tests.support.shop_tables import CLOSED, ORDERS, PAID
from tests.support.standins.alipay import certificate_files

everywhere = pytest.mark.parametrize("kind", ["sqlite", "postgresql", *MYSQL_KINDS])
QUERY = ORDERS.format(table="orders")


@pytest.fixture
def database():
    return "sqlite"


def numbers(world):
    with world.store.read() as tx:
        return sorted(order.order_no for order in find_orders(tx))


def codes(failures):
    return [failure.code for failure in failures.values()]


def check(world, clock):
    return check_source(world.store.settings, ConfiguredSource(world.store.settings, "shop"), clock())


@everywhere
def test_orders_and_payments_are_mirrored_and_later_changes_follow(shop, connect, clock):
    shop.place("订单'1", total="19.99", minutes_ago=5)
    shop.place("A2", CLOSED, minutes_ago=50, changed_minutes_ago=12)
    shop.pay("A2", minutes_ago=11)
    world = connect(shop.section())
    assert world.read() == {}
    order = world.order("订单'1")
    assert (order.state, order.amount_minor, order.watched, order.due_at) == ("pending", 1999, True, None)
    assert order.deadline == clock() + timedelta(minutes=25)
    assert (world.state("A2"), world.order("A2").paid_minor) == ("closed", 1000)

    clock.advance(seconds=5)
    shop.set_status(PAID, "订单'1")
    shop.pay("订单'1", "19.99")
    shop.place("A3")
    assert world.read() == {}
    assert (world.state("订单'1"), world.order("订单'1").paid_minor, world.state("A3")) == ("paid", 1999, "pending")


@everywhere
def test_a_query_reaches_the_database_as_it_was_written(shop, connect):
    shop.place("50%:a;b")
    shop.place("other")
    sql = f"-- the shop's orders; all of them\n{QUERY} /* :a %s ; */ WHERE sn LIKE '50%' AND sn = '50%:a;b' ; -- done?"
    world = connect(shop.section(orders=sql))
    assert world.read() == {}
    assert numbers(world) == ["50%:a;b"]


@everywhere
def test_pages_miss_no_row_that_shares_its_time_or_has_none(shop, connect):
    placed = [f"N{n:02}" for n in range(23)]
    for n, sn in enumerate(placed):
        shop.place(sn, minutes_ago=7 if n < 11 else 10 + n // 2)
        for part in range(4 if n == 3 else 1):
            shop.pay(sn, "1.00", f"{sn}-{part}")
    shop.run("UPDATE orders SET updated_at = NULL WHERE sn > 'N17'")
    world = connect(shop.section(page_size=3))
    assert world.read() == {}
    assert numbers(world) == placed
    assert [world.order(sn).paid_minor for sn in placed] == [100] * 3 + [400] + [100] * 19


WRITING_FUNCTIONS = {
    "postgresql": "CREATE FUNCTION tidy() RETURNS int AS 'DELETE FROM payments; SELECT 1' LANGUAGE sql",
    "mariadb": "CREATE FUNCTION tidy() RETURNS int DETERMINISTIC BEGIN DELETE FROM payments; RETURN 1; END",
}
WRITING_FUNCTIONS["mysql"] = WRITING_FUNCTIONS["mariadb"]


@everywhere
def test_a_careless_query_writes_nothing(kind, shop, connect, clock):
    shop.place()
    shop.pay()
    careless = [
        "DELETE FROM payments",
        "UPDATE payments SET amount = 0 RETURNING sn AS order_no",
        f"{QUERY}; DELETE FROM payments",
        f"WITH gone AS (DELETE FROM payments RETURNING sn) {QUERY}",
    ]
    if kind in WRITING_FUNCTIONS:
        shop.run(WRITING_FUNCTIONS[kind])
        careless.append(f"{QUERY} WHERE tidy() = 1")
    before = shop.run("SELECT * FROM payments")
    for sql in careless:
        world = connect(shop.section(orders=sql, payments=None))
        assert codes(world.read()) in (["source_query_failed"], ["source_not_one_query"]), sql
        assert check(world, clock).errors
    assert shop.run("SELECT * FROM payments") == before


@everywhere
def test_the_connection_itself_refuses_writes(shop):
    shop.place()
    database = databases.connect(shop.url, timedelta(seconds=30))
    for sql in ("DELETE FROM orders", "DROP TABLE orders", "CREATE TABLE more (n int)"):
        with pytest.raises(DriverError, match=r"(?i)read.?only"):
            database.select(sql)
    assert database.select("SELECT sn FROM orders").rows == [("A1",)]
    database.close()


@everywhere
def test_a_slow_query_is_ended_at_the_timeout(kind, shop, connect):
    shop.place()
    slow = {
        "sqlite": "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n) > 0",
        "postgresql": "pg_sleep(100) IS NOT NULL",
        "mariadb": "SLEEP(100) = 0",
        "mysql": "SLEEP(100) = 0",
    }
    world = connect(shop.section(orders=f"{QUERY} WHERE {slow[kind]}", payments=None, timeout="1s"))
    assert codes(world.read()) == ["source_timed_out"]


@everywhere
def test_unix_times_whole_amounts_numeric_ids_and_text_statuses(empty_shop, connect, clock):
    empty_shop.run("CREATE TABLE t (id bigint, state char(12), fen int, made bigint, changed bigint, ends bigint)")
    seconds = int(clock().timestamp())

    def insert(number, ends):
        empty_shop.run("INSERT INTO t VALUES (?, 'WAIT_PAY', 1999, ?, ?, ?)", number, seconds, seconds * 1000, ends)

    insert(2**60 + 1, seconds + 600)
    sql = "SELECT id + 0 AS order_no, state AS status, fen AS amount, made AS created_at, changed AS updated_at"
    section = {"orders": f"{sql}, ends AS deadline FROM t", "amount_unit": "minor", "currency": "usd"}
    world = connect({"url": empty_shop.url, "statuses": {"WAIT_PAY": "pending"}, **section})
    world.read()
    insert(2, 0)
    assert world.read() == {}
    order = world.order(str(2**60 + 1))
    assert (order.amount_minor, order.currency, order.created_at) == (1999, "USD", clock())
    assert order.deadline == clock() + timedelta(minutes=10)
    assert world.order("2").deadline == clock() + timedelta(minutes=30)
    assert world.source_status().problems == []


@pytest.mark.parametrize("kind", MYSQL_KINDS)
def test_a_zero_date_is_no_time_at_all(shop, connect):
    for sn in ("A1", "A2", "A3", "A4"):
        shop.place(sn)
    shop.run("SET SESSION sql_mode = ''")  # as in the shops that store such dates
    shop.run("UPDATE orders SET updated_at = '0000-00-00 00:00:00'")
    shop.run("UPDATE orders SET created_at = '0000-00-00 00:00:00' WHERE sn = 'A4'")
    world = connect(shop.section(page_size=2))
    assert world.read() == {}
    assert numbers(world) == ["A1", "A2", "A3"]
    (group,) = world.source_status().problems
    assert (group.example.order_no, group.example.field) == ("A4", "created_at")


@pytest.mark.parametrize("kind", ["postgresql"])
def test_a_time_with_a_zone_keeps_it_and_infinity_spoils_one_row(shop, connect):
    shop.run("ALTER TABLE orders ALTER created_at TYPE timestamptz, ALTER updated_at TYPE timestamptz")
    shop.run("INSERT INTO orders VALUES ('A1', 0, 1, '2026-03-02 02:59:30-05', '2026-03-02 02:59:30-05')")
    shop.run("INSERT INTO orders VALUES ('A2', 0, 1, 'infinity', 'infinity')")
    world = connect(shop.section())
    assert world.read() == world.read() == {}
    assert world.order().created_at == datetime(2026, 3, 2, 7, 59, 30, tzinfo=UTC)
    assert world.source_status().unreadable_rows == 1


@everywhere
def test_check_names_a_query_that_would_scan_the_whole_table(shop, connect, clock):
    for n in range(3):
        shop.place(f"A{n}")
        shop.pay(f"A{n}")
    assert check(connect(shop.section()), clock).warnings == []
    unindexed = QUERY.replace(", updated_at", ", created_at AS updated_at")
    ((_, warning),) = check(connect(shop.section(orders=unindexed)), clock).warnings
    assert "orders by updated_at would scan the whole table" in str(warning)


@pytest.mark.parametrize("kind", MYSQL_KINDS)
def test_no_password_is_stored_logged_or_shown(shop, connect, clock, caplog):
    urls = [
        shop.url.replace(PASSWORD, "wrong-" + PASSWORD),
        shop.url.replace("/test_", f"/{PASSWORD}"),  # the server repeats a database's name
        f"postgresql://shop:{PASSWORD}@127.0.0.1:{free_port()}/shop",
        f"postgresql://shop:{PASSWORD}@127.0.0.1:port/shop",
    ]
    for url in urls:
        world = connect(shop.section(url=url))
        failures = world.read()
        assert set(codes(failures)) == {"source_unreachable"}
        seen = (failures, check(world, clock), world.source_status(), world.store.settings, world.audit(), caplog.text)
        assert PASSWORD not in repr(seen)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgresql", *MYSQL_KINDS])
def test_a_server_that_freezes_is_given_up_on(kind, shop, request):
    database = databases.connect(shop.url, timedelta(seconds=1))
    if kind == "postgresql":
        ((process_id,),) = database.select("SELECT pg_backend_pid()").rows
        os.kill(process_id, signal.SIGSTOP)
    else:
        server = request.getfixturevalue(kind)
        process_id = server.process.pid
        server.freeze()
    try:
        with pytest.raises(DriverError):
            database.select("SELECT 1")
    finally:
        os.kill(process_id, signal.SIGCONT)
        database.close()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mysql"])
def test_mysql_is_read_over_tls_and_its_certificate_is_checked_if_the_url_names_an_authority(shop, mysql, tmp_path):
    def cipher(options=""):
        with closing(databases.connect(shop.url + options, timedelta(seconds=5))) as database:
            return database.select("SHOW SESSION STATUS LIKE 'Ssl_cipher'").rows[0][1]

    (other := tmp_path / "other.pem").write_text(certificate_files()["alipay_root_cert"])
    assert cipher()
    assert cipher(f"?ssl_ca={mysql.folder}/data/ca.pem&ssl_check_hostname=false")
    with pytest.raises(SourceFailure, match="certificate verify failed"):
        cipher(f"?ssl_ca={other}&ssl_check_hostname=false")
