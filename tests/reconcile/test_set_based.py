"""What SQL does with the plain lines must be just what comparing them one by one in Python would do."""

import re
from threading import Event

import pytest
from sqlalchemy import select

from closeout.movements import Route
from closeout.orders.actions import cancel, ship
from closeout.reconcile import matching, new_payments, posting, selection
from closeout.reconcile.runs import Status, Step
from closeout.reconcile.withdrawals import withdraw
from closeout.reconcile.workspace import lines
from closeout.store.tables import all_tables
from closeout.store.tables.orders import State
from tests.support.bills import write_wechat
from tests.support.books import FINANCE, march, paid, refunded

IDS = ("id", "public_id", "fingerprint", "order_id", "transaction_id", "event_id", "run_id", "audit_id", "statement_id")
CHARGE = "ch_" + "a" * 24
TABLES = ("orders", "ledger", "ledger_records", "ledger_aliases", "events", "deliveries", "audit", "findings")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.param


def rows_of(books):
    with books.store.read() as tx:
        return {name: tx.conn.execute(select(all_tables().tables[name])).mappings().all() for name in TABLES}


def written_for(books, prefix, bill=None, **request):
    """Reconcile new orders' lines, and return the rows that this adds, without their ids and the orders' prefix."""
    before = rows_of(books)
    books.place(f"{prefix}1")
    books.place(f"{prefix}3", state=State.PAID, created_at=march(1))
    books.pay(books.place(f"{prefix}4"), id=f"P-{prefix}4", at=march(1))
    books.pay(books.place(f"{prefix}5"), id=f"own-{prefix}5", at=march(1))
    books.refund(f"{prefix}5", 100, f"R-{prefix}5", at=march(1, 15))
    listed = [*(paid(f"{prefix}{n}") for n in (3, 4, 5)), refunded(f"{prefix}5", 100)]
    if bill:
        books.reconcile(write_wechat(bill, [paid(f"{prefix}1"), *listed[:-1]]), **request)
    else:
        odd = books.place(f'{prefix}单"\\2', 2500, "JPY", policy="goods")
        late_in_a_second = march(1).replace(microsecond=999_000)
        books.reconcile(paid(f"{prefix}1", at=late_in_a_second), paid(odd, 2500, currency="JPY"), *listed, **request)

    def shown(row):
        text = repr({key: value for key, value in row.items() if key not in (*IDS, "arrival")})
        return re.sub(
            r"'(statement|file|run|sha256)': [^,}]+", "", text.replace(prefix, "").replace(prefix.upper(), "")
        )

    def is_new(name, row):
        return row not in before[name] and (row.get("order_no") or prefix).startswith(prefix)

    return {name: sorted(shown(row) for row in rows if is_new(name, row)) for name, rows in rows_of(books).items()}


def judge_every_line(monkeypatch):
    monkeypatch.setattr(selection, "_ambiguous", lambda space, **_: [select(lines.c.order_no)])


def once_matched(action):
    """Return a watcher that does this when the lines have been matched, and none is recorded yet."""
    left = [action]
    return lambda step, done, total: left and step == Step.COMPARING and left.pop()()


@pytest.mark.parametrize(("is_a_bill", "dry_run"), [(False, False), (False, True), (True, False)])
def test_sql_writes_the_same_rows_as_judging_does(make_books, monkeypatch, tmp_path, is_a_bill, dry_run):
    books = make_books(shop_url="http://127.0.0.1:9/", shop_secret="whsec_" + "A" * 32)
    bill = tmp_path / "bill.csv" if is_a_bill else None
    by_sql = written_for(books, "Sql", bill, dry_run=dry_run)
    judge_every_line(monkeypatch)

    assert by_sql == written_for(books, "Judged", bill, dry_run=dry_run)
    assert len(by_sql["findings"]) == (1 if is_a_bill else 2)


def test_a_run_of_several_files_names_each_line_s_own_file(books):
    numbers = books.place_many(2)
    paths = [books.file(paid("UNKNOWN"), paid(numbers[0])), books.file(paid(numbers[1]))]

    run = books.reconcile(*paths)

    found = {row["subject"]: row for row in rows_of(books)["findings"]}
    for number, (order_no, line) in enumerate(zip(numbers, (3, 2), strict=True)):
        listed = found[order_no]["money_side"][0]["listed"]
        assert (listed["statement"], listed["line"]) == (run.files[number]["statement_id"], line)
        assert (listed["file"], found[order_no]["line_money"]) == (paths[number].name, [[number, "CNY", 1000]])


def test_the_finding_of_an_order_that_sql_made_paid_links_to_its_audit_row(books):
    books.reconcile(*map(paid, books.place_many(3)))

    rows = rows_of(books)
    fixes = {row["order_no"]: row["id"] for row in rows["audit"] if row["action"] == "order.paid"}
    assert {row["order_no"]: row["audit_id"] for row in rows["findings"]} == fixes
    assert len(fixes) == 3


@pytest.mark.parametrize("are_mostly_new", [False, True])
def test_it_does_not_matter_whether_orders_or_transactions_are_matched_first(books, monkeypatch, are_mostly_new):
    monkeypatch.setattr(matching, "_are_mostly_new", lambda *_: are_mostly_new)
    books.pay(books.place("KNOWN"), id="P-KNOWN", at=march(1))
    books.pay(books.place("FOREIGN"), id="in-euros", currency="EUR", at=march(1))  # it leaves `paid_minor` at 0
    books.pay(books.place("TWICE"), id="own-1", at=march(1))
    books.pay("TWICE", id="own-2", at=march(1))
    books.place("NEW", state=State.PAID, created_at=march(1))
    books.pay(None, id=CHARGE, at=march(1))

    run = books.reconcile(*map(paid, ("KNOWN", "FOREIGN", "TWICE", "NEW")), paid(books.place("STRAY"), id=CHARGE))

    paid_minor = {no: books.order(no).paid_minor for no in ("KNOWN", "FOREIGN", "TWICE", "NEW", "STRAY")}
    assert paid_minor == {"KNOWN": 1000, "FOREIGN": 1000, "TWICE": 2000, "NEW": 1000, "STRAY": 1000}
    assert (run.matched, books.count("ledger"), books.count("ledger_records")) == (2, 7, 10)


def test_the_pending_orders_of_both_shards_are_made_paid_before_other_lines_are_recorded(
    books, monkeypatch, two_shards
):
    monkeypatch.setattr(posting, "NEW_STEP_LINES", 1)
    monkeypatch.setattr(posting.BulkPoster, "finish", lambda self, _: self._post_until(Event(), self._posters))
    paid_already = [no for prefix in "AZ" for no in books.place_many(4, prefix, state=State.PAID, created_at=march(1))]

    books.reconcile(*map(paid, [*paid_already, books.place("B"), books.place("Y")]))

    in_turn = [row["order_no"] for row in sorted(rows_of(books)["ledger"], key=lambda row: row["id"])]
    assert (in_turn[0], len(in_turn)) == ("B", 10)
    assert in_turn.index("Y") <= 2


def test_withdrawing_takes_back_what_sql_recorded(books, monkeypatch):
    monkeypatch.setattr(posting, "NEW_STEP_LINES", 1)
    monkeypatch.setattr(posting, "PAYING_STEP_LINES", 2)
    numbers = [*books.place_many(3), *books.place_many(2, "B", state=State.PAID, created_at=march(1))]
    books.pay(books.place("C1"), id="P-C1", at=march(1))
    books.pay(books.place("C2"), id="own-C2", at=march(1))
    before = books.snapshot()
    run = books.reconcile(*map(paid, [*numbers, "C1", "C2"]))
    assert (run.fixes, run.matched, books.count("ledger")) == (3, 4, 7)

    withdraw(books.store, run.files[0]["statement_id"], "the wrong file", FINANCE)

    assert all(books.snapshot()[name] == before[name] for name in ("ledger", "ledger_records", "ledger_aliases"))
    assert [books.order(no).paid_minor for no in numbers] == [0] * 5


def test_a_payment_that_two_files_give_to_different_orders_counts_once(books):
    numbers = books.place_many(2)

    books.reconcile(*(books.file(paid(no, id=CHARGE)) for no in numbers))

    assert sorted(books.order(no).paid_minor for no in numbers) == [0, 1000]


def test_new_transactions_may_get_ids_that_are_not_consecutive(books, monkeypatch):
    monkeypatch.setattr(new_payments, "next_id_ranges", lambda *_: [range(3, 5), range(7, 8), range(9, 11)])
    books.reconcile(*map(paid, numbers := books.place_many(5)))

    rows, ids = rows_of(books), dict(zip((3, 4, 7, 9, 10), numbers, strict=True))
    assert {row["id"]: row["order_no"] for row in rows["ledger"]} == ids
    assert {row["transaction_id"]: row["alias"].removeprefix("P-") for row in rows["ledger_aliases"]} == ids
    assert {row["transaction_id"]: numbers[row["position"] - 1] for row in rows["ledger_records"]} == ids


def test_a_payment_that_is_reported_with_no_order_during_the_run_counts_once(books):
    numbers = books.place_many(3)
    watcher = once_matched(lambda: books.pay(None, id=CHARGE, at=march(1)))

    books.reconcile(paid(numbers[0], id=CHARGE), *map(paid, numbers[1:]), watcher=watcher)

    assert [books.order(no).paid_minor for no in numbers] == [1000] * 3
    assert (books.count("ledger"), books.case_kinds()) == (3, [])


def test_an_order_that_is_shipped_during_the_run_still_gets_its_payment(books):
    numbers = books.place_many(3, state=State.PAID, created_at=march(1), policy="goods")

    run = books.reconcile(*map(paid, numbers), watcher=once_matched(lambda: books.do(ship, numbers[1])))

    assert [books.order(no).paid_minor for no in numbers] == [1000] * 3
    assert (run.matched, books.count("ledger"), books.state(numbers[1])) == (3, 3, State.SHIPPED)


def test_a_line_is_not_joined_to_a_payment_that_gets_another_provider_id_during_the_run(books):
    books.pay(books.place(), id="own", at=march(1))
    watcher = once_matched(lambda: books.pay(id=("own", CHARGE), at=march(1), route=Route.NOTIFICATION))

    books.reconcile(paid("A1", id="ch_" + "b" * 24), watcher=watcher)

    assert (books.count("ledger"), books.case_kinds()) == (2, ["duplicate_payment"])
    assert books.count("ledger_aliases") == 3


def test_an_order_that_is_cancelled_during_the_run_is_not_made_paid(books):
    numbers = books.place_many(3)
    watcher = once_matched(lambda: books.do(cancel, numbers[1]))

    run = books.reconcile(*map(paid, numbers), watcher=watcher)

    assert run.status == Status.DONE
    assert [books.order(no).state for no in numbers] == [State.PAID, State.CLOSED, State.PAID]
    assert books.case_kinds() == ["refund_due"]


def test_lines_that_two_connections_divide_are_each_recorded_once(books, monkeypatch, two_shards):
    for name in ("STEP_LINES", "NEW_STEP_LINES", "PAYING_STEP_LINES"):
        monkeypatch.setattr(posting, name, 2)
    monkeypatch.setattr(posting.BulkPoster, "alongside", lambda self, chunks: chunks)
    known, new = books.place_many(7, "K"), books.place_many(9, "N")
    for order_no in known:
        books.pay(order_no, id=f"own-{order_no}", at=march(1))
    watcher = once_matched(lambda: [books.do(cancel, order_no) for order_no in (new[0], new[-1])])

    run = books.reconcile(*map(paid, [*known, *new]), watcher=watcher)

    assert (run.matched, run.fixes, books.count("ledger"), books.count("ledger_records")) == (7, 7, 16, 23)
    assert [books.state(order_no) for order_no in new] == ["closed", *["paid"] * 7, "closed"]
    assert [books.order(order_no).paid_minor for order_no in [*known, *new]] == [1000] * 16
