"""Every gateway's folder is complete, and is all that the gateway needs. See "Adding a gateway" in contributing.md."""

import inspect
import pkgutil
import re

import pytest

from closeout import gateways
from closeout.errors import Invalid
from closeout.gateways import GATEWAYS
from closeout.gateways.account import GatewayAccount
from closeout.gateways.protocol import Gateway
from closeout.orders.ledger.records import has_provider_id, ids_differ
from closeout.settings import settings_from
from closeout.settings.accounts import Account
from closeout.statements.formats import READERS
from tests.support.manual import ROOT
from tests.support.standins import STAND_INS
from tests.support.till import only

every_gateway = pytest.mark.parametrize("name", GATEWAYS)


def test_every_folder_is_registered_under_its_own_name():
    folders = [found.name for found in pkgutil.iter_modules(gateways.__path__) if found.ispkg]
    assert {name: model.__module__ for name, model in GATEWAYS.items()} == {
        name: f"closeout.gateways.{name}.account" for name in folders
    }


@every_gateway
def test_its_account_declares_every_part(name):
    model = GATEWAYS[name]
    assert [part for part in GatewayAccount.__class_vars__ if not hasattr(model, part)] == []
    assert not inspect.isabstract(model)
    assert set(model.merchant_keys) <= model.model_fields.keys()


@every_gateway
def test_it_has_a_stand_in_and_so_is_held_to_the_shared_suite(name, start):
    assert name in STAND_INS
    assert start(name).settings["gateway"] == name


@every_gateway
def test_the_manual_shows_it_with_all_its_keys(name):
    manual = (ROOT / "docs/gateways.md").read_text()
    assert f'gateway = "{name}"' in manual
    own = GATEWAYS[name].model_fields.keys() - Account.model_fields.keys()
    assert [key for key in own if not re.search(rf"`{key}`|\b{key} += ", manual)] == []


def test_its_client_follows_the_protocol(gateway):
    assert [part for part in vars(Gateway) if not part.startswith("_") and not hasattr(gateway, part)] == []


def test_the_statements_that_it_fetches_are_expected_and_have_a_reader(remote, gateway):
    name = remote.settings["gateway"]
    is_read = GATEWAYS[name].has_statements and name in (reader.format for reader in READERS)
    assert is_read or gateway.timetable is None


def test_its_id_rules_tell_two_of_its_payments_apart(remote, gateway):
    ids = []
    for order_no in ("A1", "A2"):
        remote.pay(reference := remote.begin(order_no))
        ids.append(gateway.query(order_no, reference).movements[0].ids)
    kinds = GATEWAYS[remote.settings["gateway"]].id_kinds
    assert (ids_differ(*ids) and has_provider_id(ids[0])) or not kinds
    assert {kind.shape.flags for kind in kinds} <= {re.ASCII}


def test_no_secret_of_its_settings_prints(remote, tmp_path):
    printed = repr(settings_from({"accounts": {"main": remote.settings}}, tmp_path))
    assert [secret for secret in remote.secrets if secret in printed] == []


@only("stripe")
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"gateway": "strip"}, "there is no gateway 'strip'; choose from wechat, alipay"),
        ({"gateway": ["stripe"]}, "there is no gateway"),
        ({"gateway": None}, r"api_key is given but gateway is not: .*\(stripe"),
        ({"api_key": None}, 'gateway = "stripe" needs api_key'),
        ({"api_key": "env:EMPTY_KEY"}, 'gateway = "stripe" needs api_key'),
        ({"api_key": "sk test"}, r"accounts\.main\.api_key: it holds a space"),
        ({"api_kye": "x"}, "did you mean 'api_key'"),
        ({"mchid": "1"}, "has no use for mchid; its keys are api_key, webhook_secret"),
    ],
)
def test_a_wrong_account_says_what_to_change(connect, monkeypatch, changes, said):
    monkeypatch.setenv("EMPTY_KEY", "")
    with pytest.raises(Invalid, match=said):
        connect(**changes)
