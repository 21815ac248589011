"""What the databases write in bulk must be just what was given."""

import json

import pytest
from sqlalchemy import BigInteger, Column, MetaData, Text, literal, select

from closeout.clock import from_ms, rfc3339
from closeout.store.bulk import next_id_ranges
from closeout.store.json_text import Rfc3339, json_text
from closeout.store.staging import Staging, exclusive_connection, temporary_table
from closeout.store.tables.ledger import ledger
from tests.support.world import SHOP

TABLE = temporary_table("given", MetaData(), Column("n", BigInteger), Column("a", Text), Column("b", BigInteger))
AWKWARD = ['a"b', "back\\slash", "单\n\t", "null", "%s ? $1 :n", "", None]


@pytest.fixture
def space(world):
    with exclusive_connection(world.store, wait_seconds=0) as tx:
        TABLE.create(tx.conn)
        yield Staging(world.store, tx)


def rows_in(space):
    return [tuple(row) for row in space.conn.execute(select(TABLE).order_by(TABLE.c.n))]


@pytest.mark.parametrize("odd_one", [0, 1, 50, 99, 100, 249])
@pytest.mark.parametrize(("usual", "odd"), [(("CNY", 7), (None, 7)), ((None, None), (None, 0)), (("", 0), ("x", None))])
def test_one_value_that_differs_from_the_rest_of_its_column_is_kept(space, odd_one, usual, odd):
    rows = [(n, *(odd if n == odd_one else usual)) for n in range(250)]
    space.load(TABLE, rows)
    assert rows_in(space) == rows


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_second_connection_reads_the_table_that_is_lent_to_it(space, home, has_changed):
    rows = [(n, text, None) for n, text in enumerate(AWKWARD * 2000)]
    with space.second_connection() as twin:
        TABLE.create(twin.conn)
        space.load(TABLE, rows, twin)
        if has_changed:
            space.conn.execute(TABLE.delete().where(TABLE.c.n == rows.pop()[0]))
        space.lend(twin, TABLE, has_changed=has_changed)

        assert rows_in(twin) == rows_in(space) == rows
        assert not list(home.glob("*-staged"))


def test_the_database_writes_the_same_json_as_python(space):
    rows = [(n, text, ms) for n, text in enumerate(AWKWARD) for ms in (None, 0, 1_798_588_800_999)]
    space.load(TABLE, rows)
    document = {
        "constant": AWKWARD,
        "given": literal("it's"),
        "rows": [[TABLE.c.a, TABLE.c.b]],
        "at": Rfc3339(TABLE.c.b),
    }

    written = space.conn.scalars(select(json_text(document)).order_by(TABLE.c.n, TABLE.c.b.nulls_first()))

    assert list(map(json.loads, written)) == [
        {"constant": AWKWARD, "given": "it's", "rows": [[text, ms]], "at": None if ms is None else rfc3339(from_ms(ms))}
        for _, text, ms in rows
    ]


def test_ids_are_drawn_as_one_range_after_those_in_use(world):
    world.pay(world.place("A1"))
    with world.store.write(SHOP) as tx:
        assert next_id_ranges(tx.conn, ledger, 3) == [range(2, 5)]


@pytest.mark.parametrize("database", ["postgresql"])
def test_only_a_step_that_may_be_redone_commits_without_waiting_for_the_disk(space):
    waits = []
    for may_be_redone in (True, False):
        with space.writing(SHOP, may_be_redone=may_be_redone) as tx:
            waits.append(tx.conn.exec_driver_sql("SHOW synchronous_commit").scalar())
    assert waits == ["off", "on"]
