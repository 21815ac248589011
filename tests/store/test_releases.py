"""What each release wrote, on either database or as a backup, opens whole and goes on working."""

import gzip
import json
import shutil
from datetime import datetime

import pytest

from closeout.operations.backups import restore
from closeout.orders.payments import recompute_money
from closeout.orders.search_index import index_all_orders
from closeout.reconcile.backfill import backfill_now
from closeout.reconcile.withdrawals import withdraw
from closeout.services.audit.seals import verify
from closeout.settings import load_settings
from closeout.store import Store
from closeout.store.schema import upgrade
from tests.support.books import FINANCE
from tests.support.console import PASSWORD, Console
from tests.support.desk import Desk
from tests.support.release import RELEASES, SETTINGS, STATEMENT, answers, row_counts
from tests.support.world import MovableClock, World

# Tables of format 1 whose rows are now in `ledger_records`.
MERGED = ("ledger_sightings", "ledger_listings", "ledger_total_listings")


def within(then, now):
    """A later release may answer with more fields, but not with other values."""
    if isinstance(then, dict):
        return {key: within(value, now.get(key)) for key, value in then.items()}
    return [within(*pair) for pair in zip(then, now, strict=True)] if isinstance(then, list) else now


@pytest.fixture(params=sorted(folder.name for folder in RELEASES.iterdir()))
def release(request):
    return RELEASES / request.param


@pytest.fixture
def expected(release, database):
    return json.loads((release / "expected.json").read_text())[database]


@pytest.fixture
def clock(expected):
    return MovableClock(datetime.fromisoformat(expected["now"]))


@pytest.fixture
def desk(release, database, home, clock, request):
    """The release's installation, upgraded."""
    environment = {"CLOSEOUT_HOME": str(home)}
    if database == "sqlite":
        shutil.unpack_archive(release / "home.zip", home)
    else:
        home.mkdir()
        (home / "closeout.toml").write_text(SETTINGS)
        server = request.getfixturevalue("postgres")
        server.execute(gzip.decompress((release / "postgresql.sql.gz").read_bytes()), name := server.new_database())
        environment["CLOSEOUT_DATABASE_URL"] = server.url(name)
    with Store(load_settings(environment), clock=clock) as store:
        upgrade(store.database)
        yield Desk(World(store), home.parent)


def test_the_data_opens_whole_and_goes_on_working(desk, expected, clock):
    rows = expected["rows"]
    if merged := sum(rows.pop(name, 0) for name in MERGED):
        rows["ledger_records"] = merged
    assert row_counts(desk.store, rows) == rows
    assert within(expected["answers"], answers(desk)) == expected["answers"]
    assert Console(desk).log_in("ada", PASSWORD).path == "/"
    clock.advance(days=1)
    assert desk.sweep().closed == 1
    assert desk.state(desk.place("not known yet")) == "paid"
    verify(desk.store)


def test_its_orders_are_found_by_their_metadata(desk):
    index_all_orders(desk.store)
    assert desk.search("茶") == ["订单/1", "part paid", "late", "unpaid"]


def test_working_its_ledger_out_again_or_giving_a_statement_again_changes_no_money(desk):
    def standing():
        money = [(row.id, row.order_no, row.kind, row.amount_minor) for row in desk.money()]
        return money, desk.owed(), desk.count("events")

    before = standing()
    desk.act(recompute_money, transaction_ids=[row.id for row in desk.money()])
    assert standing() == before
    desk.reconcile(*STATEMENT, account="bank")
    assert standing() == before


def test_its_statements_are_read_again_for_their_fees_and_no_money_changes(desk, database):
    before = desk.snapshot()
    backfill_now(desk.store, seconds=60)
    changed = [name for name, rows in desk.snapshot().items() if rows != before[name]]
    assert changed == (["statements"] if database == "sqlite" else [])  # only that data folder has the copies


def test_its_statement_can_be_withdrawn(desk):
    done = withdraw(desk.store, 1, "The wrong file", FINANCE)
    assert (done.lines, {one["order_no"] for one in done.told}) == (len(STATEMENT), {"late", "linked", "refunded"})
    assert [desk.order(order_no).paid_minor for order_no in ("late", "own id", "twice")] == [0, 1000, 1000]


def test_its_backup_is_restored_into_either_database(release, database_url, home):
    environment = {"CLOSEOUT_HOME": str(home)} | ({"CLOSEOUT_DATABASE_URL": database_url} if database_url else {})
    home.mkdir(exist_ok=True)
    (home / "closeout.toml").write_text(SETTINGS)
    restore(load_settings(environment), release / "backup.zip", FINANCE)
    expected = json.loads((release / "expected.json").read_text())["postgresql"]
    clock = MovableClock(datetime.fromisoformat(expected["now"]))
    then = {path: answer for path, answer in expected["answers"].items() if path != "/events"}  # those are held
    with Store.open(load_settings(environment), clock=clock) as store:
        assert within(then, answers(World(store))) == then
        verify(store)
