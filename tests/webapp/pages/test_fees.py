import io

import pytest

from closeout.store.tables.reconcile import statements
from tests.support.books import FINANCE, Books
from tests.support.console import sign_in
from tests.support.fees import row, table


@pytest.fixture
def books(make_world, tmp_path):
    return Books(make_world(accounts={"default": {"agreed_rate": "0.6%"}}), tmp_path)


def test_a_wrong_fee_is_shown_on_its_run_its_case_and_its_transaction(books):
    rows = row(books.place("A1"), "P1", "10.00", fee="0.30", payout_id="po_1"), row("", "po_1", "9.70", "payout")
    run, viewer = books.reconcile(table(books, *rows)), sign_in(books, "viewer")
    assert "Fee 0.30 CNY At the agreed 0.6%: 0.06 CNY" in viewer.get(f"/reconciliation/runs/{run.id}").words
    case = viewer.get(f"/cases/{books.open_cases()[0].id}")
    assert "payment P1 of 10.00 CNY was 0.30 CNY. The agreed rate, 0.6%, gives 0.06 CNY, so 0.24 CNY too" in case.words
    transaction = viewer.get("/transactions/1")
    assert "Fee 0.30 CNY Net 9.70 CNY Payout po_1" in transaction.words
    assert 'href="/payouts/1"' in transaction.html

    with books.store.write(FINANCE) as tx:
        tx.conn.execute(statements.update().values(fees_read="failed"))
    assert "Its fees and payouts could not be read" in viewer.get("/reconciliation/statements/1").words


def test_an_upload_offers_the_columns_and_the_types_of_fees_and_payouts(books):
    operator = sign_in(books, "operator")
    content = (
        "Order,Sum,Date,Kind,Our commission,Payout ref\nA1,10.00,2026-03-01,sale,0.06,T9\n,9.94,2026-03-02,Sent,,T9\n"
    )
    page = operator.post("/reconciliation/uploads", file=(io.BytesIO(content.encode()), "own.csv"), account="default")
    assert all(f'value="{header}" selected' in page.html for header in ("Our commission", "Payout ref"))
    columns = {"order_no": "Order", "amount": "Sum", "paid_at": "Date", "type": "Kind", "fee": "Our commission"}
    form = {f"column_{field}": header for field, header in (columns | {"payout_id": "Payout ref"}).items()}
    page = operator.post(f"{page.path}/options", **form, currency="CNY", type_word="Sent", type_meaning="payout")
    assert {"Fees 0.06 CNY", "Payout 1 9.94 CNY"} <= set(page.rows)
