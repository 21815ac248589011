from decimal import Decimal

from closeout.backoffice.reports import sections
from closeout.backoffice.reports.document import Document, summary_lines, written_off_minor
from closeout.orders import actions
from tests.backoffice.reports.conftest import ANN, DAY, at


def test_a_write_off_is_on_its_days_report_and_its_undoing_on_a_later_one(make_world, clock, report_of):
    world = make_world(policies={"lenient": {"write_off": {"CNY": "1.00"}}})
    clock.now = at(9)
    world.pay(world.place("SMALL", policy="lenient"), 950)
    world.pay(world.place("LARGE"), 700)
    world.do(actions.write_off, "LARGE", "Agreed with the buyer", actor=ANN)
    clock.now = at(9, day=2)
    world.pay("SMALL", 50, "THE-REST")

    first = report_of(world)
    assert [(order_no, why, amount) for *_, order_no, why, _, amount in first.rows(sections.WRITE_OFFS)] == [
        ("SMALL", "Within the policy's limit", Decimal("0.50")),
        ("LARGE", "A person's decision", Decimal("3.00")),
    ]
    assert summary_lines(first)[-1] == "Written off: 3.50 CNY."
    assert written_off_minor(report_of(world, DAY.replace(day=2))) == {"CNY": -50}


def test_a_revision_from_before_write_offs_were_reported_keeps_its_tables(world, report_of):
    report = report_of(world).report
    del report.headline.rows["write_offs"]
    assert Document(world.store, report, "en").sections == [
        one for one in sections.SECTIONS if one.name not in ("write_offs", "coverage", "changes", "wrong_fees")
    ]
