import pytest
from sqlalchemy import select

from closeout.backoffice import search
from closeout.backoffice.search import Sought, as_amount, as_words, find_matches
from closeout.operations import retention
from closeout.orders import actions, search_index
from closeout.orders.search_index import index_all_orders, order_terms
from closeout.store.tables.orders import search_terms
from tests.support.console import sign_in


def stored_terms(world):
    with world.store.read() as tx:
        return set(tx.conn.scalars(select(search_terms.c.term)))


def test_an_order_is_found_by_its_details_and_amount_before_and_after_it_is_indexed(world):
    world.place("A", 1999, "EUR", metadata={"buyer": {"name": "Jörg Müller", "email": "J.Mueller+shop@Example.org"}})
    world.place("B", 1999, "JPY", metadata={"first": "Anna", "last": "Müller", "phone": 13800000000, "gift": True})
    world.place("C", 199_900, "CNY", metadata={"收货人": "张三丰", "odd": ["\0\ud800", None]})
    expected = {
        "muller": "BA",
        "MÜLLER, Anna": "B",
        "joerg": "A",
        " j.mueller+shop@example.org ": "A",
        "j.mueller@example.org": "",
        "13800000000": "B",
        "张三": "C",
        "张三丰": "C",
        "张丰": "",
        "buyer": "",
        "true": "",
        "%": "",
        "19.99": "A",
        "1999": "CB",
        "1,999.00 cny": "C",
        "Müller 1999": "B",
    }
    assert stored_terms(world) == set()  # creating an order writes nothing to the index
    for _ in range(2):
        assert {typed: "".join(world.search(typed)) for typed in expected} == expected
        index_all_orders(world.store)


@pytest.mark.parametrize(
    ("typed", "terms", "currency"),
    [
        ("19,99", ["=19.99"], None),
        ("€ 1.234,50", ["=1234.5"], None),
        ("1,234", ["=1234"], None),
        ("1.234", ["=1.234"], None),
        ("1 234 567,00 EUR", ["=1234567"], "EUR"),
        ("usd100", ["=100"], "USD"),
        ("￥１９．９０", ["=19.9"], None),
        ("19.9元", ["=19.9"], None),
        ("Ada 19.99", ["=19.99", "ADA"], None),
        ("0", ["=0"], None),
    ],
)
def test_an_amount_is_read_as_people_write_it(typed, terms, currency):
    assert as_amount(typed) == Sought(terms, currency)


@pytest.mark.parametrize("typed", ["", "A100", "2026-03-02", "9" * 40, "1.2.3", "\0"])
def test_other_text_is_no_amount(typed):
    assert as_amount(typed) is None


def test_pages_that_stop_short_give_every_match_once_newest_first(world, monkeypatch):
    monkeypatch.setattr(search, "MOST_PROBED", 3)
    monkeypatch.setattr(search, "MOST_UNINDEXED", 2)
    monkeypatch.setattr(search_index, "_ORDERS_PER_STEP", 4)
    for n in range(20):
        world.place(f"N{n}", metadata={"first": "Ann" if n % 2 else "Bo", "last": "Lee" if n % 3 else "Wu"})
        if n == 14:
            index_all_orders(world.store)
    found, cursor = [], None
    with world.store.read() as tx:
        while cursor or not found:
            _, page, cursor = find_matches(tx, as_words("ann lee"), cursor, 2)
            found += [order.order_no for order in page]
    assert found == ["N19", "N17", "N13", "N11", "N7", "N5", "N1"]


def test_the_index_follows_a_changed_amount(world):
    world.place()
    index_all_orders(world.store)
    world.do(actions.amend, "A1", 1250)
    assert (stored_terms(world), world.search("12.50"), world.search("10.00")) == ({"=12.5"}, ["A1"], [])


def test_retention_leaves_no_buyers_name_in_the_index_and_later_orders_are_found(make_world, clock):
    world = make_world(retention={"orders": "365d"})
    world.pay(world.place(metadata={"buyer": "Ada"}))
    index_all_orders(world.store)
    clock.advance(days=366)
    retention.prune(world.store)
    assert stored_terms(world) == set()
    world.place("NEW", metadata={"buyer": "Bo"})
    index_all_orders(world.store)
    assert world.search("bo") == ["NEW"]


def test_a_long_basket_does_not_crowd_out_the_buyer():
    terms = order_terms(1, "JPY", {"basket": [f"sku{n}" for n in range(500)], "z": {"buyer": "Ada Lovelace"}})
    assert {"ADA", "LOVELACE", "=1"} < terms and len(terms) == search_index.MAX_TERMS + 1


@pytest.mark.parametrize("database", ["sqlite"])
def test_the_page_shows_what_each_order_was_found_by_as_text_and_pages_on(world, monkeypatch):
    monkeypatch.setattr("webapp.pages.orders.MOST_FOUND", 1)
    world.place("OLD", metadata={"buyer": "Ada <b>Lovelace", "city": "London"})
    world.place("NEW", metadata={"buyer": "Ada King"})
    viewer = sign_in(world, "viewer")
    first = viewer.get("/search?q=ada")
    second = viewer.get(first.link("next"))
    assert first.rows[0].startswith("NEW Ada King 10.00 CNY") and second.link("next") is None
    assert second.rows[0].startswith("OLD Ada <b>Lovelace 10.00 CNY") and "<b>" not in second.html
    assert "Orders of this amount" in viewer.get("/search?q=10.00").words
