import io
import os

import pytest

from closeout.backoffice import uploads
from closeout.backoffice.uploads import AT_ONCE_BYTES
from closeout.clock import to_ms
from closeout.errors import Unavailable
from closeout.orders import actions
from closeout.reconcile.coverage import covered
from closeout.services.audit.log import AuditEntry
from closeout.services.tasks import free_tasks, run_task
from closeout.store.tables.reconcile import statement_fetches
from jobs.schedule import TASKS
from tests.statements.test_bank_formats import EVERY
from tests.support.bills import write_wechat
from tests.support.books import march, paid
from tests.support.console import sign_in
from tests.support.desk import Desk
from tests.support.provider_files import PAYPAL

OWN_TABLE = "Beleg;Nr.;Summe;Wann;Art\nA1;T1;10,00;01/03/2026 10:00;Verkauf\n"
COLUMNS = {"column_order_no": "Beleg", "column_payment_id": "Nr.", "column_amount": "Summe", "column_paid_at": "Wann"}


@pytest.fixture
def database():
    return "sqlite"


def upload(console, content, name="bill.csv", **fields):
    data = content.encode() if isinstance(content, str) else content.read_bytes()
    return console.post("/reconciliation/uploads", file=(io.BytesIO(data), name), **{"account": "default"} | fields)


def after_the_worker(desk, console, page):
    with desk.store.read() as tx:
        waiting = free_tasks(tx)
    assert waiting
    for task_id, *_ in waiting:
        run_task(desk.store, task_id, TASKS)
    return console.get(page.response.request.full_path)


def run_it(desk, console, preview, **fields):
    started = console.post(f"{preview.path}/run", revision=preview.field("revision"), **fields)
    return after_the_worker(desk, console, started)


def kept_uploads(desk):
    return list(uploads.upload_folder(desk.store.settings).iterdir())


def test_a_new_installation_shows_the_first_step_and_only_to_those_who_may_take_it(world, operator):
    viewer = sign_in(world, "viewer")
    for path in ("/reconciliation", "/reconciliation/coverage", "/reconciliation/statements"):
        assert "Upload a statement" in operator.get(path).words
        assert "Upload a statement" not in viewer.get(path).words
    assert upload(viewer, "a,b\n").status == 403


def test_run_now_shows_its_progress_and_then_what_it_did(desk, operator, clock):
    desk.place()
    clock.advance(hours=1)
    page = operator.post("/reconciliation/runs")
    assert "<progress" in page.html
    assert operator.post("/reconciliation/runs").path == page.path
    page = after_the_worker(desk, operator, page)
    assert (desk.state(), "Overdue and unpaid" in page.words) == ("closed", True)
    assert f"/audit/{desk.audit('A1')[-1].id}" in page.html
    polled = operator.get(page.path, **{"HX-Request": "true", "HX-Target": "progress"})
    assert polled.headers["HX-Refresh"] == "true"


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_bill_goes_from_preview_through_a_dry_run_to_a_real_one(desk, operator, tmp_path):
    desk.place()
    preview = upload(operator, write_wechat(tmp_path / "bill", [paid("A1"), paid("X", 250)]))
    assert all(fact in preview.words for fact in ("WeChat Pay", "Totals agree", "12.50 CNY"))
    page = run_it(desk, operator, preview, dry_run=1)
    assert ("Would be marked paid" in page.words, desk.state()) == (True, "pending")
    page = after_the_worker(desk, operator, operator.post(f"{page.path}/repeat"))
    assert ("Marked paid" in page.words, desk.state()) == (True, "paid")
    assert f"/cases/{desk.only_case().id}" in page.html
    assert "/reports?day=2026-03-01" in page.html
    rows = operator.get(f"{page.path}?kind=unknown_order&format=csv").html.splitlines()
    assert [row.split(",")[:5] for row in rows[1:]] == [["unknown_order", "X", "", "2.50", "CNY"]]
    assert operator.get("/reconciliation/statements/1/file").data == (tmp_path / "bill").read_bytes()


def test_a_cut_off_bill_is_refused_in_its_readers_language_and_cannot_be_run(desk, tmp_path):
    console = sign_in(desk, "operator", language="zh_CN")
    page = upload(console, write_wechat(tmp_path / "bill", [paid("A1"), paid("A2")], rows_lost=1))
    assert "汇总不符" in page.words
    assert "control totals" not in page.words
    assert f"{page.path}/run" not in page.html
    assert (console.post(f"{page.path}/run", revision=1).status, desk.count("runs")) == (422, 0)


def test_an_unknown_table_is_mapped_step_by_step_and_the_account_remembers_it(desk, operator):
    desk.place()
    page = upload(operator, OWN_TABLE)
    assert "Say which is which" in page.words
    assert "A1 T1 10,00" in page.words
    form = COLUMNS | {"column_type": "Art"}
    for asked, answer in (
        ("Say which currency it is in", {"currency": "CNY"}),
        ("Line 2, column Wann: '01/03/2026 10:00' is ambiguous: the day or the month", {"date_order": "dmy"}),
        ("Verkauf × 1", {"type_word": "Verkauf", "type_meaning": "payment"}),
    ):
        page = operator.post(f"{page.path}/options", **form)
        assert asked in page.words
        assert "--" not in page.words
        form |= answer
    assert operator.post(f"{page.path}/options", **form).status == 200
    assert operator.post(f"{page.path}/run", revision=page.field("revision")).status == 409
    run_it(desk, operator, operator.get(page.path))
    assert desk.state() == "paid"
    assert "the columns that the account remembers" in upload(operator, OWN_TABLE.replace("1;", "2;")).words


def test_the_preview_names_a_required_column_that_is_unmapped(desk, operator):
    page = upload(operator, "Beleg;Wert;Datum\nA1;10,00;01.03.2026\n")
    assert "still needed for: Order number / Text that may name an order · Amount / Money in" in page.words
    page = operator.post(f"{page.path}/options", column_order_no="Beleg", column_amount="Wert", offered="paid_at")
    assert "still needed for: Date and time" in page.words


def test_a_column_that_was_remembered_or_recognised_can_be_cleared_in_the_page(desk, operator):
    table = "Beleg;Nr.;Summe;Wann;Status\n{0};T{0};10,00;2026-03-01 10:00;{1}\n"
    form = COLUMNS | {"currency": "CNY"}
    page = upload(operator, table.format("A1", "paid"))
    run_it(desk, operator, operator.post(f"{page.path}/options", **form, column_status="Status"))
    page = upload(operator, table.format(desk.place("A2"), "packed"))
    assert ("packed × 1" in page.words, "The whole file can be read" in page.words) == (True, False)
    run_it(desk, operator, operator.post(f"{page.path}/options", **form, column_status="", offered="status"))
    run_it(desk, operator, upload(operator, table.format(desk.place("A3"), "packed")))
    assert (desk.state("A2"), desk.state("A3")) == ("paid", "paid")


def test_an_answer_about_a_status_word_counts_and_keeps_the_remembered_columns(desk, operator):
    table = "Beleg;Nr.;Summe;Wann;状态\n{0};T{0};10,00;2026-03-01 10:00;{1}\n"
    page = upload(operator, table.format("A1", "成功"))
    run_it(desk, operator, operator.post(f"{page.path}/options", **COLUMNS, currency="CNY"))
    page = upload(operator, table.format(desk.place("A2"), "已核销"))
    assert "The column 状态 holds a status" in page.words
    answer = {"currency": "CNY", "type_word": "已核销", "type_meaning": "payment"}
    run_it(desk, operator, operator.post(f"{page.path}/options", **answer))
    assert desk.state("A2") == "paid"


def test_a_column_of_status_words_is_asked_about_whatever_its_header(desk, operator):
    rows = "A1,P1,10.00,CNY,2026-03-01,paid\nA2,P2,10.00,CNY,2026-03-01,failed\n"
    page = upload(operator, "order_no,payment_id,amount,currency,paid_at,How it went\n" + rows)
    assert "How it went seems to hold a status" in page.words
    assert '<option value="How it went" selected>' in page.html
    assert "Payment 1 10.00 CNY" in operator.post(f"{page.path}/options", column_status="How it went").rows
    page = operator.post(f"{page.path}/options", column_status="", offered="status")
    assert ("Payment 2 20.00 CNY" in page.rows, "seems to hold" in page.words) == (True, False)


def test_a_status_column_is_proposed_though_its_first_failure_is_far_down_or_its_table_unknown(desk, operator):
    rows = "".join(f"A{n},P{n},10.00,CNY,2026-03-01,{'成功' if n < 60 else '失败'}\n" for n in range(61))
    page = upload(operator, "order_no,payment_id,amount,currency,paid_at,处理结果\n" + rows)
    assert '<option value="处理结果" selected>' in page.html
    page = upload(operator, "Tag;Mitteilung;Summe;Lage\n28.12.2026;A1;8,00;verbucht\n28.12.2026;A2;9,00;abgelehnt\n")
    assert '<option value="Lage" selected>' in page.html


def test_a_table_with_no_ids_is_read_once_a_person_chooses_no_column_for_them(desk, operator):
    page = upload(operator, "order_no,amount,currency,paid_at\nA1,10.00,CNY,2026-03-01\n")
    assert ("or choose no column" in page.words, 'name="offered" value="payment_id"' in page.html) == (True, True)
    assert (
        "Payment 1 10.00 CNY" in operator.post(f"{page.path}/options", column_payment_id="", offered="payment_id").rows
    )


def test_a_banks_table_takes_several_texts_and_shows_them_as_text_with_the_payer(desk, operator):
    page = upload(
        operator, "Tag;Wer;Eins;Zwei;Rein;Raus\n01.03.2026;Erika;<b>Danke;A1;10,00;\n01.03.2026;Amt;Miete;;;9,00\n"
    )
    columns = {"text": ["Eins", "Zwei"], "payer": "Wer", "credit": "Rein", "debit": "Raus", "paid_at": "Tag"}
    page = operator.post(f"{page.path}/options", currency="EUR", **{f"column_{k}": v for k, v in columns.items()})
    assert "Payment <b>Danke A1 Erika 10.00 EUR" in page.words
    assert "Outgoing Miete Amt 9.00 EUR 2026-03-01" in page.words
    assert "<b>Danke" not in page.html


@EVERY
def test_a_banks_standard_format_is_previewed_and_run_with_no_question(desk, operator, text):
    desk.place("A1001", 8000, "EUR")
    page = upload(operator, text)
    assert all(words in page.words for words in ("The whole file can be read", "Bank statement", "A Käufer 80.00 EUR"))
    assert "column_" not in page.html
    run_it(desk, operator, page)
    assert desk.state("A1001") == "paid"


def test_the_preview_says_whether_the_file_or_its_period_was_imported_before(desk, operator):
    run = desk.reconcile(first := desk.file(paid("A1")))

    def notices(path):
        words = upload(operator, path).words
        return ["This file was imported before" in words, "its period was imported before" in words]

    assert notices(first) == [True, False]
    assert notices(desk.file(paid("A1"), paid("A2", at=march(2)))) == [False, True]
    assert notices(desk.file(paid("A2", at=march(2)))) == [False, False]
    again = upload(operator, first)
    assert "may count twice" not in again.words
    assert "may count twice" in operator.post(f"{again.path}/options", column_payment_id="order_no").words
    desk.withdraw(run)
    assert notices(first) == [False, False]


def test_a_day_from_the_calendar_counts_only_for_a_file_that_shows_no_period(desk, operator):
    run_it(desk, operator, upload(operator, desk.file(paid("A1"), paid("A2", at=march(2))), day="2026-03-01"))
    run_it(desk, operator, upload(operator, desk.file(), day="2026-03-03"))
    assert desk.act(covered) == {"default": [(to_ms(march(1, 0)), to_ms(march(4, 0)))]}
    assert "does not cover that day" in upload(operator, desk.file(paid("A1")), day="2026-03-05").words


def test_a_file_above_the_apps_own_limit_is_read_and_run_in_the_background(desk, operator):
    desk.place()
    rows = "".join(f"A1,P1,10.00,CNY,2026-03-01T02:00:00Z,{'x' * 90_000}\n" for _ in range(100))
    page = upload(operator, "order_no,payment_id,amount,currency,paid_at,remark\n" + rows)
    assert "<progress" in page.html
    page = run_it(desk, operator, after_the_worker(desk, operator, page))
    assert page.path == "/reconciliation/runs/1"
    after_the_worker(desk, operator, page)
    assert desk.run(1).lines == 100
    assert AT_ONCE_BYTES < desk.app.config["MAX_CONTENT_LENGTH"] < kept_uploads(desk)[0].stat().st_size


def test_an_upload_that_is_refused_leaves_no_file(desk, operator, monkeypatch):
    assert upload(operator, OWN_TABLE, account="nobody").status == 422
    assert operator.post("/reconciliation/uploads", account="default").status == 422
    monkeypatch.setattr(uploads, "MAX_BYTES", 2**20)
    page = upload(operator, "x" * 2**21)
    assert (page.status, "at most 1 MiB" in page.words) == (413, True)
    assert kept_uploads(desk) == []


@pytest.mark.parametrize("content", ["", "PK\x03\x04 not a zip", "one line of prose"])
def test_a_file_that_is_no_table_is_refused_on_its_page(operator, content):
    page = upload(operator, content)
    assert (page.status, "notice bad" in page.html, "/run" in page.html) == (200, True, False)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_left_over_uploads_are_removed_after_a_day(desk, operator, clock):
    old = upload(operator, OWN_TABLE)
    half_written = uploads.upload_folder(desk.store.settings) / ".half"
    half_written.touch()
    os.utime(half_written, (0, 0))
    clock.advance(hours=25)
    operator = sign_in(desk, "operator")
    new = upload(operator, OWN_TABLE)
    uploads.prune_uploads(desk.store)
    assert (operator.get(old.path).status, len(kept_uploads(desk))) == (404, 1)
    operator.post(f"{new.path}/discard")
    assert kept_uploads(desk) == []


@pytest.mark.parametrize(("answer", "state"), [("approve", "paid"), ("dismiss", "pending")])
def test_a_held_run_shows_what_it_would_do_and_waits_for_an_answer(desk, operator, answer, state):
    numbers = desk.place_many(120)
    path = f"/reconciliation/runs/{desk.reconcile(*map(paid, numbers)).id}"
    assert "120 orders, of 120 compared" in operator.get("/reconciliation").words
    page = operator.get(path)
    assert page.words.count("Would be marked paid") == 50
    assert numbers[50] in operator.get(page.link("next")).words
    assert "/approve" not in sign_in(desk, "viewer").get(path).html
    assert operator.post(f"{path}/{answer}").status == 422
    for _ in range(2):
        page = operator.post(f"{path}/{answer}", note="Checked the file")
    if answer == "approve":
        page = after_the_worker(desk, operator, page)
    assert (desk.state(numbers[0]), "by otto" in page.words) == (state, True)


@pytest.mark.parametrize(
    ("answer", "entry", "words"),
    [
        (
            actions.shop_agreed_to_reopen,
            AuditEntry("order.reopened", reason="shop_agreed"),
            "Reopened The shop was asked",
        ),
        (actions.shop_refused_to_reopen, AuditEntry("order.reopen_refused", reason="shop_refused"), "refused"),
    ],
)
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_request_to_reopen_reads_as_the_shop_answered_it(make_world, receiver, tmp_path, clock, answer, entry, words):
    desk = Desk(make_world(**receiver.settings), tmp_path)
    desk.place()
    clock.advance(hours=1)
    desk.sweep()
    path, console = f"/reconciliation/runs/{desk.reconcile(paid('A1')).id}", sign_in(desk, "viewer")
    assert "Shop asked to reopen" in console.get(path).words
    desk.do(answer, "A1", entry)
    assert words in console.get(path).words
    assert "Shop asked to reopen" not in console.get(path).words


def test_the_calendar_shows_covered_days_gaps_and_late_statements(desk, clock):
    clock.advance(days=4)
    desk.reconcile(paid("X1", at=march(1))), desk.reconcile(paid("X2", at=march(3)))
    console = sign_in(desk, "viewer")
    page = console.get("/reconciliation/coverage")
    assert all(
        f"2026-03-0{day}" in page.html for day in ("1: Covered", "2: Gap", "4: Statement missing", "6: Not due yet")
    )
    assert "default,2026-03-02,gap" in console.get("/reconciliation/coverage?format=csv").html
    assert console.get("/reconciliation/coverage?month=2026-13").status == 422
    assert len(console.get("/reconciliation/statements?day=2026-03-03&format=csv").html.splitlines()) == 2
    assert len(console.get("/reconciliation?status=done&format=csv").html.splitlines()) == 3


def test_the_calendar_says_why_a_gateways_statement_has_not_come(desk, operator, clock):
    desk.reconcile(paid("X1"))
    fetch = {"account": "default", "day": clock.now.date(), "outcome": "failed", "tries": 1, "tried_at": clock.now}
    fetch |= {"next_at": clock.now, "refusal": Unavailable("timeout", "It did not answer.")}
    desk.act(lambda tx: tx.conn.execute(statement_fetches.insert().values(fetch)))
    assert "default · 2026-03-02 It did not answer." in operator.get("/reconciliation/coverage").words


def test_an_unknown_type_in_a_providers_file_can_be_given_a_meaning(operator):
    page = upload(operator, PAYPAL.replace("Payment Refund", "Terugbetaling"))
    assert page.field("type_word") == "Terugbetaling"
    page = operator.post(f"{page.path}/options", type_word="Terugbetaling", type_meaning="refund")
    assert "Refund 1 53.75 USD" in page.words
