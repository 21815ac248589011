"""One payment for several orders, as the shop and a statement report it."""

from itertools import permutations

import pytest

from closeout.backoffice.casework.corrections import allocate, unlink
from closeout.movements import Route
from closeout.orders import actions
from closeout.orders.attempts import NewAttempt
from closeout.orders.ledger.entries import find_entries
from closeout.orders.ledger.records import Share
from tests.support.books import FINANCE, Books, march, paid, refunded

PRICES = {"C1": 3000, "C2": 7000}


def place(books, **fields):
    for order_no, amount_minor in PRICES.items():
        books.place(order_no, amount_minor, **fields)


def report(books, order_no, payment_id="one"):
    body = {"payment_id": payment_id, "amount_minor": PRICES[order_no], "currency": "CNY"}
    answer = books.post(order_no, "payments", **body)
    assert answer.status_code < 300, answer.text


def totals(books):
    return [(order.paid_minor, order.refunded_minor) for order in map(books.order, PRICES)]


def assert_paid_once(books):
    with books.store.read() as tx:
        assert len({entry.transaction_id for entry in find_entries(tx)}) == 1
    assert (totals(books), books.owed()) == ([(3000, 0), (7000, 0)], [])
    assert [books.events(order_no) for order_no in PRICES] == [["order.paid"]] * 2


@pytest.mark.parametrize("named", ["CART7", "C1", "C1 C2", ""])
@pytest.mark.parametrize("line_at", [0, 1, 2])
def test_one_line_matches_the_shares_that_were_reported_under_its_id(books, named, line_at):
    place(books)
    steps = [lambda: report(books, "C1"), lambda: report(books, "C2")]
    steps.insert(line_at, lambda: books.reconcile(paid(named, 10000, "one"), approve=True))
    for step in steps:
        step()
    assert_paid_once(books)


@pytest.mark.parametrize("ids", [("shop-1", "shop-1"), ("shop-1", "shop-2")])
@pytest.mark.parametrize("line_first", [True, False])
def test_a_carts_line_matches_shares_under_the_shops_own_ids(books, ids, line_first):
    place(books, attempts=[NewAttempt("default", "CART7")])
    if line_first:
        books.reconcile(paid("CART7", 10000, "bank-1"))
    for order_no, payment_id in zip(PRICES, ids, strict=True):
        report(books, order_no, payment_id)
    assert books.reconcile(paid("CART7", 10000, "bank-1")).status == "done"
    assert_paid_once(books)


def test_a_carts_payment_that_a_person_moves_takes_the_shops_shares_with_it(books):
    place(books, attempts=[NewAttempt("default", "CART7")])
    books.place("OTHER", 10000)
    report(books, "C2", "shop-2")
    books.reconcile(paid("CART7", 10000, "bank-1"))
    with books.store.write(FINANCE) as tx:
        allocate(tx, find_entries(tx)[0].transaction_id, [Share("OTHER", 10000)], "It was for another order")
    assert (totals(books), books.order("OTHER").paid_minor) == ([(0, 0), (0, 0)], 10000)
    with books.store.write(FINANCE) as tx:
        unlink(tx, find_entries(tx)[0].transaction_id, "It was the cart's after all")
    assert (totals(books), books.order("OTHER").paid_minor) == ([(3000, 0), (7000, 0)], 0)


@pytest.mark.parametrize("text", ["C1 C2", "C2,C1", "Orders C1+C2, thank you", "订单C1、C2"])
def test_a_line_that_names_several_orders_pays_them(books, text):
    place(books)
    assert books.reconcile(paid(text, 10000, "one")).status == "done"
    assert_paid_once(books)


def test_a_line_that_names_several_orders_waits_for_the_last_of_them(books):
    books.reconcile(paid("C1 C2", 10000, "one"), approve=True)
    place(books)
    assert_paid_once(books)


def test_a_line_that_names_several_orders_but_not_their_total_pays_none(books):
    place(books)
    books.reconcile(paid("C1 C2", 9000, "one"), approve=True)
    assert (totals(books), books.owed()) == ([(0, 0), (0, 0)], [("unknown_order", 9000)])


@pytest.mark.parametrize("named", ["CART7", "C1"])
@pytest.mark.parametrize("routes", list(permutations(["shop", "line"])))
def test_the_refund_of_one_order_of_a_cart_counts_once(books, named, routes):
    place(books, attempts=[NewAttempt("default", "CART7")])
    books.reconcile(paid("CART7", 10000, "one"))
    books.do(actions.cancel, "C1")
    reports = {
        "shop": lambda: books.refund("C1", 3000, "shop-refund"),
        "line": lambda: books.reconcile(refunded(named, 3000, "back", at=march(2, 7)), approve=True),
    }
    for route in routes:
        reports[route]()
    assert (totals(books), books.owed()) == ([(3000, 3000), (7000, 0)], [])


def test_a_part_refund_does_not_stay_with_the_order_that_happened_to_arrive_first(books):
    books.place("C1", 3000, attempts=[NewAttempt("default", "CART7")])
    books.refund("CART7", 500, route=Route.NOTIFICATION)
    books.place("C2", 7000, attempts=[NewAttempt("default", "CART7")])
    assert (totals(books), books.owed()) == ([(0, 0), (0, 0)], [("unknown_order", 500)])


def test_undoing_a_split_of_a_line_gives_the_money_back_to_the_order_that_it_names(books):
    place(books)
    books.place("C3", 10000, seconds=9000)
    books.reconcile(paid("C3", 10000, "one"))
    with books.store.write(FINANCE) as tx:
        transaction_id = find_entries(tx)[0].id
        allocate(tx, transaction_id, [Share(*price) for price in PRICES.items()], "it is for the cart")
    assert (totals(books), books.order("C3").paid_minor) == ([(3000, 0), (7000, 0)], 0)
    with books.store.write(FINANCE) as tx:
        unlink(tx, transaction_id, "it was not")
    assert (totals(books), books.order("C3").paid_minor) == ([(0, 0), (0, 0)], 10000)


def test_the_refund_of_a_whole_cart_is_shared_out(books):
    place(books, attempts=[NewAttempt("default", "CART7")])
    books.reconcile(paid("CART7", 10000, "one"), refunded("CART7", 10000, "back"), approve=True)
    assert totals(books) == [(3000, 3000), (7000, 7000)]


@pytest.mark.parametrize("order_first", [True, False])
@pytest.mark.parametrize(
    ("pattern", "decorated", "order_no"), [(r"^WC-(\d+)$", "WC-1007", "1007"), (r"^(.+)_\d+$", "A17_2", "A17")]
)
def test_an_accounts_pattern_takes_the_number_out_of_a_decorated_one(
    make_world, tmp_path, pattern, decorated, order_no, order_first
):
    books = Books(make_world(accounts={"bank": {"order_pattern": pattern}}), tmp_path)
    if order_first:
        books.place(order_no)
    books.reconcile(paid(decorated), account="bank", approve=True)
    books.place(order_no)
    books.pay(order_no, id="the-shops-own")
    assert (books.order(order_no).paid_minor, books.events(order_no), books.owed()) == (1000, ["order.paid"], [])


@pytest.mark.parametrize("routes", list(permutations(["shop", "line"])))
def test_a_refund_under_the_carts_name_does_not_close_the_order_that_has_that_number(books, routes):
    place(books, policy="goods")
    for order_no in PRICES:
        report(books, order_no)
    books.do(actions.cancel, "C2")
    lines = paid("C1", 10000, "one"), refunded("C1", 7000, "back", at=march(2, 7))
    reports = {
        "shop": lambda: books.refund("C2", 7000, "shop-refund", related_ids=("one",)),
        "line": lambda: books.reconcile(*lines, approve=True),
    }
    for route in routes:
        reports[route]()
    assert (totals(books), books.owed(), books.state("C1")) == ([(3000, 0), (7000, 7000)], [], "paid")
