"""`closeout statement list` and `withdraw`, and what `closeout reconcile` says of a file's money and of a hold."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from closeout.money import MAX_MINOR
from tests.support.books import march, paid, refunded
from webapp.api import runs as schemas
from webapp.cli import main
from webapp.cli.statement import money_text


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def books(make_books):
    return make_books(clock=None, accounts={"bank": {"order_prefix": "A"}, "cards": {}})


@pytest.fixture
def closeout(home):
    home.mkdir(exist_ok=True)
    (home / "closeout.toml").write_text('[accounts.bank]\norder_prefix = "A"\n[accounts.cards]\n')
    return lambda *given: CliRunner().invoke(main, list(map(str, given)), env={"CLOSEOUT_HOME": str(home)})


@pytest.fixture
def mixed_file(books):
    """For `bank`: 7.00 that matches, 20.00 that pays an order, 40.00 for no order, and 80.00 of another shop."""
    books.pay(books.place("A1"), id="P-A1", account="bank")
    books.refund("A1", 300, "R-A1", account="bank")
    books.place("A2", 2000)
    return books.file(paid("A1"), refunded("A1", 300), paid("A2", 2000), paid("A3", 4000), paid("Z1", 8000))


def test_a_run_and_the_list_show_the_statements_id_and_money_that_adds_up_to_the_file(closeout, mixed_file):
    sums = "147.00 CNY = 7.00 matched + 20.00 fixed + 40.00 in cases + 80.00 left out"
    run = closeout("reconcile", mixed_file, "--account", "bank").stdout
    assert f"{mixed_file.name}: statement 1, plain, 5 rows" in run
    assert sums in run
    listed = closeout("statement", "list").stdout
    assert f"Statement 1: {mixed_file.name}" in listed
    assert sums in listed
    (one,) = json.loads(closeout("statement", "list", "--json").stdout)["statements"]
    assert (one["statement"], one["status"], one["account"], one["run"]) == (1, "imported", "bank", 1)
    assert (one["money"]["CNY"]["total_minor"], one["withdrawn"]) == (14700, None)


def test_lines_that_cannot_be_recorded_are_in_cases_and_never_counted_as_matched(books):
    too_much = [paid(books.place(), MAX_MINOR), paid("A1", MAX_MINOR, "ANOTHER")]
    run = books.reconcile(*too_much)
    assert [finding.params["cause"] for finding in books.findings(run)] == ["not_judged"]
    money = run.files[0]["money"]["CNY"]
    assert (money["matched_minor"], money["in_cases_minor"]) == (0, 2 * MAX_MINOR)


def test_the_list_is_newest_first_and_can_be_narrowed_to_an_account_or_a_day(books, closeout):
    def ids(*options):
        listed = json.loads(closeout("statement", "list", "--json", *options).stdout)["statements"]
        return [one["statement"] for one in listed]

    assert (ids(), closeout("statement", "list").stdout) == ([], "No statement was found.\n")
    books.reconcile(paid("A1"), account="bank")
    books.reconcile(paid("A2", at=march(2)), account="cards")
    assert (ids(), ids("--account", "bank"), ids("--day", "2026-03-02")) == ([2, 1], [1], [2])
    assert "Check its year" in closeout("statement", "list", "--day", "9999-12-31").stderr


def test_a_dry_withdrawal_changes_nothing_and_says_what_the_real_one_does(books, closeout, mixed_file):
    books.reconcile(mixed_file, account="bank")
    before = books.snapshot("audit")
    said = closeout("statement", "withdraw", 1, "--dry-run").stdout
    assert "Nothing was changed." in said
    assert "2 (60.00 CNY)" in said
    assert "A2 The shop was told that it is paid." in " ".join(said.split())
    dry = json.loads(closeout("statement", "withdraw", 1, "--reason", "Wrong", "--dry-run", "--json").stdout)
    assert books.snapshot("audit") == before

    real = json.loads(closeout("statement", "withdraw", 1, "--reason", "Another shop's", "--json").stdout)
    assert real == dry | {"dry_run": False}
    assert (real["lines"], real["removed_minor"], books.case_kinds()) == (4, {"CNY": 6000}, ["taken_back"])
    (one,) = json.loads(closeout("statement", "list", "--json").stdout)["statements"]
    assert (one["status"], one["imported_at"], one["withdrawn"]["reason"]) == ("withdrawn", None, "Another shop's")
    assert f"Withdrawn by {one['withdrawn']['by']}: Another shop's" in closeout("statement", "list").stdout
    assert "has been withdrawn already" in closeout("statement", "withdraw", 1, "--reason", "Again").stderr


@pytest.mark.parametrize(
    ("arguments", "exit_code", "words"),
    [
        ([1], 2, "Say why with --reason"),
        ([1, "--reason", " "], 2, "Say why with --reason"),
        ([7, "--reason", "Wrong"], 1, "There is no statement 7."),
        ([10**30, "--dry-run"], 1, "There is no statement"),
    ],
)
def test_a_withdrawal_with_no_reason_or_no_such_statement_is_refused(books, closeout, arguments, exit_code, words):
    books.reconcile(paid("A1"))
    before = books.snapshot()
    refused = closeout("statement", "withdraw", *arguments)
    assert (refused.exit_code, words in refused.stderr, books.snapshot()) == (exit_code, True, before)


def test_a_slip_is_named_by_a_dry_run_and_a_held_one_which_offers_dismissing_first(books, closeout):
    path = books.file(*(replace(paid(order_no), amount_minor=100_000) for order_no in books.place_many(5)))
    cause = "every amount is 100 times its order's"
    dry = closeout("reconcile", path, "--dry-run")
    assert (dry.exit_code, "A real run would be held." in dry.stdout, cause in dry.stdout) == (0, True, True)
    held = closeout("reconcile", path)
    assert held.exit_code == 1
    assert held.stderr.index(cause) < held.stderr.index("--dismiss 2") < held.stderr.index("--approve")


def test_findings_of_other_accounts_and_earlier_runs_stand_apart_from_the_files_own(books, closeout):
    books.reconcile(paid(books.place("B1"), 900), account="cards")
    path = books.file(paid(books.place("A1")))
    own, others = closeout("reconcile", path, "--account", "bank").stdout.split("Not about lines of these files")
    assert ("A1" in own, "B1" in own, "A1" in others) == (True, False, False)
    assert "Account: cards. Found by run 1." in others
    assert not own.rstrip().endswith("Done:")

    found = {one["order_no"]: one for one in books.api.get("/api/v1/runs/2").json["findings"]}
    assert [(found[no]["in_files"], found[no]["account"], found[no]["found_by"]["run"]) for no in ("A1", "B1")] == [
        (True, "bank", 2),
        (False, "cards", 1),
    ]


def test_the_openapi_schemas_name_every_field_of_a_run(books, mixed_file):
    books.reconcile(mixed_file, account="bank")
    run = books.api.get("/api/v1/runs/1").json
    schemas.Run.model_validate(run)
    for schema, given in (
        (schemas.Run, run),
        (schemas.RunFile, run["files"][0]),
        (schemas.FileMoney, run["files"][0]["money"]["CNY"]),
        (schemas.Finding, run["findings"][0]),
    ):
        assert set(schema.model_fields) == set(given)


def test_a_part_of_a_files_money_that_is_negative_is_subtracted():
    money = {"CNY": {"total_minor": 700, "matched_minor": 1000, "waiting_minor": -300}}
    assert list(money_text(money)) == ["7.00 CNY = 10.00 matched - 3.00 waiting"]
