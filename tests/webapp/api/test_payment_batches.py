import pytest

from webapp.api import answers


def payment(order_no, payment_id=None, amount_minor=1000, **more):
    named = {"order_no": order_no, "payment_id": payment_id or f"P-{order_no}"}
    return named | {"amount_minor": amount_minor, "currency": "CNY"} | more


def report(world, *payments):
    return world.api.post("/api/v1/payments/batch", json={"payments": payments})


def outcomes(answer):
    return [(one["order_no"], one["created"], one["state"]) for one in answer.json["payments"]]


def test_a_batch_gives_each_payments_result_in_the_order_sent_and_can_be_repeated(world):
    for order_no in ("A1", "A2", "A3"):
        world.place(order_no, 1000)
    batch = [payment("A3", amount_minor=400), payment("A1"), payment("later"), payment("A2"), payment("A2")]
    first = report(world, *batch)
    answers.PaymentBatchResult.model_validate(first.json)
    assert (first.status_code, first.json["created"], first.json["existing"]) == (200, 4, 1)
    assert first.json["payments"][1] == {"order_no": "A1", "payment_id": "P-A1", "created": True, "state": "paid"}
    assert outcomes(first) == [
        ("A3", True, "pending"),
        ("A1", True, "paid"),
        ("later", True, None),
        ("A2", True, "paid"),
        ("A2", False, "paid"),
    ]
    world.place("later", 1000)
    again = report(world, *batch)
    assert (again.json["created"], again.json["existing"], outcomes(again)[2]) == (0, 5, ("later", False, "paid"))
    assert [world.order(no).paid_minor for no in ("A1", "A2", "A3", "later")] == [1000, 1000, 400, 1000]
    assert [world.events(no) for no in ("A1", "A2", "A3")] == [["order.paid"], ["order.paid"], []]


@pytest.mark.parametrize("is_in_the_batch", [False, True])
def test_an_id_that_is_reused_with_another_amount_is_named_and_nothing_is_recorded(world, is_in_the_batch):
    world.place("A1", 1000)
    world.place("A2", 1000)
    earlier = payment("A1", amount_minor=300)
    if not is_in_the_batch:
        report(world, earlier)
    refused = report(world, earlier, payment("A2"), payment("A1", amount_minor=700))
    assert (refused.status_code, refused.json["error"]) == (
        409,
        {
            "code": "id_reused",
            "field": "payments[2].payment_id",
            "message": "payments[2].payment_id: 'P-A1' was reported before with another amount or currency.",
        },
    )
    assert (world.order("A1").paid_minor, world.order("A2").paid_minor) == (0 if is_in_the_batch else 300, 0)
    assert world.events("A2") == []


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize(
    ("batch", "field"),
    [
        ([payment("A1"), payment("A2", currency="RMB")], "payments[1].currency"),
        ([payment("A1"), payment("A\n2", "P2")], "payments[1].order_no"),
        ([payment("A1", paid_at="2026-03-02T08:00:00")], "payments[0].paid_at"),
        ([payment("A1", amount=10)], "payments[0].amount"),
        ([payment("A1")] * 1001, "payments"),
    ],
)
def test_a_wrong_value_is_named_and_nothing_is_recorded(world, batch, field):
    world.place("A1", 1000)
    refused = report(world, *batch)
    assert (refused.status_code, refused.json["error"]["field"], world.state("A1")) == (422, field, "pending")


def test_an_empty_batch_records_nothing(world):
    assert report(world).json == {"created": 0, "existing": 0, "payments": []}


def test_a_batch_reopens_an_order_that_was_paid_in_time_and_shares_out_a_combined_payment(world, clock):
    world.place("closed", 1000, seconds=60)
    clock.advance(seconds=61)
    world.sweep()
    world.place("C1", 300)
    world.place("C2", 700)
    in_time = payment("closed", paid_at="2026-03-02T08:00:30Z")
    answer = report(world, in_time, payment("C1", "P7", 300), payment("C2", "P7", 700))
    assert outcomes(answer) == [("closed", True, "paid"), ("C1", True, "paid"), ("C2", True, "paid")]
    assert world.events("closed") == ["order.closed", "order.reopened"]
