"""Fixtures of a month with fees and a payout."""

import pytest

from tests.support.books import march
from tests.support.payouts import ACCOUNTS, PayoutDesk, credit, line, rent


@pytest.fixture
def desk(make_world, tmp_path):
    return PayoutDesk(make_world(accounts=ACCOUNTS), tmp_path)


@pytest.fixture
def month(desk, clock):
    """March, seen in April: a payout that arrived 10.00 short, a later sale, and a payment that no statement lists."""
    desk.sell_and_pay_out()
    desk.place("A3", 5_000)
    desk.pay(desk.place("API", 700), 700, "P-API", at=march(2))
    clock.advance(days=32)
    later = {"payout_id": "", "day": 3}
    desk.from_gateway(
        line("payment", "50.00", "ch_3", "A3", "1.75", **later),
        line("chargeback", "20.00", "du_1", "A3", **later | {"day": 31}),
    )
    desk.from_bank(rent(1), credit("CARDS po_1", "220.47"), rent(31))
    return desk
