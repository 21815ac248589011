"""An action's request: what its settings may say, how values are escaped, and which are hidden."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from closeout.errors import Invalid
from closeout.settings.loading import settings_from
from closeout.shop.delivery.requests import RequestBuilder, UnfitValue
from closeout.shop.sources.shards import ConfiguredSource

URL = "https://shop.example/orders/{order_no}"


def source_with(**action):
    section = {"url": "sqlite:///shop.db", "orders": "SELECT 1", "timezone": "Asia/Shanghai"}
    sources = {"shop": section | {"actions": {"close": {"url": URL, **action}}}}
    return ConfiguredSource(settings_from({"sources": sources}, Path("/nowhere")), "shop")


def request(values, *, hide=False, **action):
    shop = source_with(**action)
    return RequestBuilder(shop, {"order_no": "A1", **values}, hide).build(shop.source.actions.close)


def test_a_value_is_escaped_for_each_place_that_it_stands_in():
    number = '@b/c?d=#"订\r\n{x}%'
    made = request(
        {"order_no": number},
        url=URL + "/cancel?no={order_no}",
        headers={"X-Order": "{order_no}"},
        json={"orders": [{"note": "No. {order_no}"}]},
    )
    escaped = "%40b%2Fc%3Fd%3D%23%22%E8%AE%A2%0D%0A%7Bx%7D%25"
    assert made.url == f"https://shop.example/orders/{escaped}/cancel?no={escaped}"
    assert made.headers == {"X-Order": '@b/c?d=#"%E8%AE%A2%0D%0A{x}%25', "Content-Type": "application/json"}
    assert json.loads(made.body) == {"orders": [{"note": f"No. {number}"}]}


@pytest.mark.parametrize("number", [".", "..", "../../users", "a\\..\\b", "..;x", "", "bytes\udcff"])
def test_a_value_that_could_change_the_paths_shape_is_not_sent(number):
    with pytest.raises(UnfitValue):
        request({"order_no": number})


def test_a_placeholder_is_text_unless_it_asks_for_a_number_or_a_form_of_time():
    values = {"id": "9007199254740993", "amount": "10.50", "deadline": datetime(2026, 3, 2, 17, tzinfo=UTC)}
    times = ["{deadline}", "{deadline:date}", "{deadline:local}", "{deadline:unix}"]
    made = request(
        values, json={"a": "{id}", "b": "{id:number}", "c": "{amount:number}", "d": times, "e": ["{{}}", True]}
    )
    assert made.body == (
        '{"a": "9007199254740993", "b": 9007199254740993, "c": 10.50, "d": ["2026-03-02T17:00:00.000Z", "2026-03-03",'
        ' "2026-03-03 01:00:00", 1772470800], "e": ["{}", true]}'
    )
    with pytest.raises(UnfitValue):
        request({"id": '1, "admin": true'}, json={"id": "{id:number}"})


def test_secrets_are_sent_as_they_are_and_hidden_wherever_they_stand(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "k{1}&")
    action = {
        "url": URL + "?consumer_secret=cs_1&lang=en",
        "query": {"k": "env:SHOP_KEY"},
        "headers": {"X-Litemall-Admin": "abc", "Accept": "text/plain", "Idempotency-Key": "{order_no}"},
        "json": {"login": {"password": "pw", "code": "env:SHOP_KEY"}, "status": "cancelled"},
    }
    sent, shown = request({}, **action), request({}, hide=True, **action)
    assert sent.url.endswith("/A1?consumer_secret=cs_1&lang=en&k=k%7B1%7D%26")
    assert json.loads(sent.body)["login"] == {"password": "pw", "code": "k{1}&"}
    assert shown.url.endswith("/A1?consumer_secret=***&lang=en&k=***")
    assert list(shown.headers.values()) == ["***", "text/plain", "A1", "application/json"]
    assert shown.body == '{"login": {"password": "***", "code": "***"}, "status": "cancelled"}'
    assert "cs_1" not in repr(source_with(**action).source)


@pytest.mark.parametrize(
    ("action", "said"),
    [
        ({"url": "https://{host}/cancel"}, "placeholders can only follow the host"),
        ({"url": "https://shop.example{path}"}, "placeholders can only follow the host"),
        ({"url": "https://shop.example:{port}/"}, "placeholders can only follow the host"),
        ({"url": "ftp://shop.example/"}, "starts with https://"),
        ({"url": "https://anna:pw@shop.example/"}, "in an Authorization header"),
        ({"url": URL + "/{order_no"}, "a brace has no partner"),
        ({"url": URL + "/{order_no.upper}"}, "a placeholder is a name"),
        ({"url": URL + "/{order_no:date}"}, "can be written as {order_no:number}"),
        ({"headers": {"host": "{shop}"}}, "Host cannot have a placeholder"),
        ({"headers": {"A": "one\ntwo"}}, "A must be one line"),
        ({"headers": {"A": "env:NOT_SET_ANYWHERE"}}, "NOT_SET_ANYWHERE is not set"),
        ({"headers": {"A": "Bearer env:SHOP_KEY"}}, "must be the whole value"),
        ({"json": '{"a": 1}'}, "a table or a list"),
        ({"json": {}, "form": {}}, "json or form, not both"),
        ({"jsno": {}}, "did you mean 'json'"),
    ],
)
def test_an_action_that_cannot_work_is_refused_when_the_settings_load(action, said):
    with pytest.raises(Invalid) as refusal:
        source_with(**action)
    assert "sources.shop.actions.close" in str(refusal.value)
    assert said in str(refusal.value)


def test_an_unknown_action_is_refused_with_the_names_of_the_four():
    section = {"url": "sqlite:///shop.db", "orders": "SELECT 1", "actions": {"cancel": {"url": URL}}}
    with pytest.raises(Invalid, match="no action 'cancel'; choose from close, mark_paid, reopen, complete"):
        settings_from({"sources": {"shop": section}}, Path("/nowhere"))
