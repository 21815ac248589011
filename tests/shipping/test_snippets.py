"""Every block of code in the manual is run as it is printed, or is named here with the reason why it is not."""

import gzip
import json
import os
import re
import shlex
import signal
import subprocess
import textwrap
import tomllib
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from closeout.gateways import open_gateway
from closeout.settings import load_settings
from tests.support.bills import write_wechat
from tests.support.books import Books, paid, refunded
from tests.support.commands import CLOSEOUT, environment
from tests.support.installation import Installation
from tests.support.manual import BLOCKS, ROOT, blocks
from tests.support.receiver import SECRET
from tests.support.servers import free_port, program
from tests.support.standins.alipay import certificate_files
from tests.support.standins.keys import bare, keys_of
from tests.support.standins.wechat import WeChatStandIn
from webapp.cli import main

# (page, how the line begins): why no test runs it
NOT_RUN = {
    ("README.md", "make "): "it would run the tests inside themselves; test_demo.py runs the demo",
    ("README.zh-CN.md", "make "): "the same",
    ("README.zh-CN.md", "closeout up"): "it runs until it is stopped; test_the_readmes_lines_connect_a_shop starts it",
    ("brokers.md", ".venv/bin/pytest"): "it would run the tests inside themselves",
    ("brokers.md", "pip install"): "it needs a published package; the tests' own environment has both extras",
    ("brokers.md", "mqadmin"): "RocketMQ's own tool, for the reader's cluster",
    ("running.md", "closeout up ["): "a synopsis",
    ("upkeep.md", "python3 -m venv /opt"): "it writes to /opt; test_installing.py installs the same way elsewhere",
    ("upkeep.md", "/opt/closeout/bin/pip"): "the same",
    ("xxl-job.md", "closeout web --host 0.0.0.0"): "it listens on every interface; tests/jobs/xxl runs it on loopback",
}
# (page, how the block begins): what it is, or which test runs it as a whole
APART = {
    ("README.md", "closeout up &"): "test_the_readmes_lines_connect_a_shop",
    ("connecting.md", "export CLOSEOUT_SHOP_URL"): "test_the_example_shop_sells_teapots",
    ("backends.md", "CLOSEOUT_BACKENDS="): "test_the_chosen_backends_start",
    ("api.md", "POST /orders"): "test_the_shares_of_one_payment_pay_both_orders",
    ("api.md", "POST /payments/batch"): "test_a_batch_of_payments_is_answered_as_shown",
    ("deadlines.md", "POST   /orders"): "test_a_named_timer_is_set_listed_and_removed_as_shown",
    ("reconciliation.md", "bill.csv: statement"): "test_a_run_prints_a_files_money_as_shown",
    ("connecting.md", "javac "): "tests/examples/test_shop.py",
    ("xxl-job.md", "* * * * * curl"): "tests/jobs/xxl/test_real_web_role.py",
    ("recipes.md", "ALTER TABLE"): "tests/shop/sources/test_recipes.py",
    ("running.md", "time="): "a line of the log",
}
PARTS_OF_A_SOURCE = ("[sources.shop.actions", "attempts =")  # they are added to the first source in sources.md
BANK_TABLE = "Reference,Txn no,Value,Booked,State\nA1,T1,19.99,2026-03-01 10:00,success\n"


def is_listed(listing, page, text):
    return any(page == listed_page and text.startswith(start) for listed_page, start in listing)


def apart(page, start=""):
    """The first block of a page that begins so, and that a test runs as a whole."""
    listed = (block.text for block in BLOCKS if block.page == page and is_listed(APART, page, block.text))
    return next(text for text in listed if text.startswith(start))


def lines_to_run(page):
    scripts = (block for block in blocks("sh", page) if not is_listed(APART, page, block.text))
    return [line for block in scripts for line in block.lines if not is_listed(NOT_RUN, page, line)]


class Terminal:
    """Runs `closeout` in this process, for speed. Any other program fails the test."""

    def __init__(self, home):
        self.environ = {name: None for name in os.environ if name.startswith("CLOSEOUT_")}
        self.environ["CLOSEOUT_HOME"] = str(home)

    def run(self, line):
        command, _, key = line.partition(" | jq -r .")
        command, _, file = command.partition(" > ")
        name, *words = shlex.split(command)
        assert name in ("closeout", "export"), f"Make this line run, or add it to NOT_RUN: {line}"
        if name == "export":
            self.environ |= dict(word.split("=", 1) for word in words)
            return load_settings({name: value for name, value in self.environ.items() if value})
        done = CliRunner().invoke(main, words, "a long password\n" * 2, self.environ, catch_exceptions=False)
        assert done.exit_code == 0, f"{line}\n{done.output}"
        if file:
            Path(file).write_text(done.stdout)
        return json.loads(done.stdout)[key] if key else done.stdout


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def terminal(home, database_url, tmp_path, monkeypatch):
    """In a folder with the files that the manual names, and with its account `wechat` at a stand-in."""
    monkeypatch.chdir(tmp_path)
    Path("orders.csv").write_text(blocks("csv", "importing.md")[0].text)
    Path("orders_export.csv").write_text("Name,Financial Status,Currency,Total,Created at\n#1,paid,USD,5,2026-03-01\n")
    Path("bank.csv").write_text(BANK_TABLE)
    Path("bill.csv.gz").write_bytes(gzip.compress(write_wechat(Path("bill.csv"), [paid("A1")]).read_bytes()))
    with WeChatStandIn() as wechat:
        keys = (f"{key} = {json.dumps(value)}\n" for key, value in wechat.settings.items())
        (home / "closeout.toml").write_text("[accounts.wechat]\nfetch_statements = false\n" + "".join(keys))
        yield Terminal(home)


def test_no_block_is_of_a_kind_that_nothing_tests_and_no_exception_is_stale():
    tested = ("sh", "toml", "json", "csv", "yaml")
    assert [one for one in BLOCKS if one.language not in tested and not is_listed(APART, one.page, one.text)] == []
    for entry in APART:
        assert any(is_listed([entry], block.page, block.text) for block in BLOCKS), entry
    for entry in NOT_RUN:
        assert any(is_listed([entry], block.page, line) for block in BLOCKS for line in block.lines), entry


@pytest.mark.parametrize("page", sorted({block.page for block in BLOCKS if lines_to_run(block.page)}))
def test_a_pages_commands_succeed_one_after_another(page, terminal, tmp_path, request):
    def new_database(_):
        postgres = request.getfixturevalue("postgres")
        return postgres.url(postgres.new_database())

    (backups := tmp_path / "backups").mkdir()
    token = terminal.run("closeout token create shop").strip()  # also gives the audit log a row
    terminal.run("closeout audit export --out audit.jsonl")
    placeholders = {
        "HASH": lambda _: terminal.run("closeout audit verify --json | jq -r .head"),
        r"(?<=--ending )\w+": lambda _: token[-4:],
        r"/backups/(\S*)": lambda found: str(next(backups.iterdir()) if found[1] else backups),
        r"postgresql://\S+": new_database,
    }
    for line in lines_to_run(page):
        for placeholder, value in placeholders.items():
            line = re.sub(placeholder, value, line)
        terminal.run(line)


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: block.page)
def test_settings_load_and_their_gateways_take_the_keys(block, home, monkeypatch):
    """A gateway is only opened, which reads its keys and calls nobody."""
    home.mkdir()
    keys = keys_of("merchant")
    for name in re.findall(r'"file:(.+?)"', block.text):
        pem = keys.public_pem if "pub" in name else keys.private_pem
        (home / name).write_text(pem if name.endswith(".pem") else bare(pem))
    for key, name in re.findall(r'(\w+_cert) = "file:(.+?)"', block.text):
        (home / name).write_text(certificate_files()[key])
    secrets = {"WECHAT_APIV3_KEY": "k" * 32, "STRIPE_API_KEY": "sk_test_1"}
    for name in re.findall(r'"env:(\w+)"', block.text):
        monkeypatch.setenv(name, secrets.get(name, "http://127.0.0.1:1/" if name.endswith("_WEBHOOK") else SECRET))
    is_part = block.text.startswith(PARTS_OF_A_SOURCE)
    text = blocks("toml", "sources.md")[0].text * is_part + block.text
    (home / "closeout.toml").write_text(text.replace("…", ""))
    settings = load_settings(environment(home))
    assert set(tomllib.loads(text)) <= settings.model_fields_set
    for name in filter(settings.has_gateway, settings.accounts):
        open_gateway(settings, name).close()


def test_the_sample_files_are_read_and_an_import_answers_as_shown(terminal):
    (_, statement), (json_line, answer) = blocks("csv"), blocks("json", "importing.md")
    assert json.loads(terminal.run("closeout orders import orders.csv --json")) == json.loads(answer.text)
    Path("orders.jsonl").write_text(json_line.text)
    assert json.loads(terminal.run("closeout orders import orders.jsonl --json"))["existing"] == 1
    Path("plain.csv").write_text(statement.text)
    lines = json.loads(terminal.run("closeout statement show plain.csv --json"))["lines"]
    read = [(line["kind"], line["amount_minor"]) for line in lines]
    assert read == [("payment", 1999), ("refund", 500), ("other", 200), ("other", 1226)]


def test_the_json_parses_and_the_api_takes_and_answers_what_is_shown(world):
    assert all(isinstance(json.loads(block.text), dict) for block in blocks("json"))
    order, refusal = (json.loads(blocks("json", page)[0].text) for page in ("connecting.md", "api.md"))
    assert world.api.post("/api/v1/orders", json=order | {"currency": "RMB"}).json == refusal
    assert world.api.post("/api/v1/orders", json=order).status_code == 201


def test_the_shares_of_one_payment_pay_both_orders(world):
    numbers = [world.place("C1", 3000, "USD"), world.place("C2", 7000, "USD")]
    for line in apart("api.md", "POST /orders").splitlines():
        method, path, body = line.split(maxsplit=2)
        assert world.api.open(f"/api/v1{path}", method=method, json=json.loads(body)).status_code == 200
    assert [(world.state(order_no), world.open_cases(order_no)) for order_no in numbers] == [("paid", [])] * 2


def test_a_batch_of_payments_is_answered_as_shown(world):
    world.place("A1", 1999, "USD")
    _, path, rest = apart("api.md", "POST /payments/batch").split(maxsplit=2)
    body, answer = map(json.loads, rest.split("\n\n"))
    assert world.api.post(f"/api/v1{path}", json=body).json == answer


def test_a_named_timer_is_set_listed_and_removed_as_shown(world):
    world.place()
    (_, path, body), (_, named) = (line.split(maxsplit=2) for line in apart("deadlines.md").splitlines())
    shown = next(json.loads(block.text) for block in blocks("json", "deadlines.md") if '"timers"' in block.text)
    assert world.api.post(f"/api/v1{path}", json=json.loads(body)).json["timers"] == shown["timers"]
    assert world.api.delete(f"/api/v1{named}").json["timers"] == []


def test_a_run_prints_a_files_money_as_shown(make_world, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    books = Books(make_world(clock=None, accounts={"bank": {}}), tmp_path)
    (home / "closeout.toml").write_text('[accounts.bank]\norder_prefix = "A"\n')
    books.pay(books.place("A1"), id="P-A1", account="bank")
    books.refund("A1", 300, "R-A1", account="bank")
    books.place("A2", 2000)
    books.file(paid("A1"), refunded("A1", 300), paid("A2", 2000), paid("A3", 4000), paid("Z1", 8000)).rename("bill.csv")
    printed = Terminal(home).run("closeout reconcile bill.csv --account bank")
    assert textwrap.indent(apart("reconciliation.md"), "  ") in printed


def test_the_settings_for_prometheus_parse_and_name_our_rules():
    (block,) = blocks("yaml")
    (rules,) = yaml.safe_load(block.text)["rule_files"]
    assert list(ROOT.glob(f"*/{rules}"))


def last_answer_of(script, home, **settings):
    """Runs it in bash, beside the data folder, and then ends what it left in the background."""
    program("curl")
    environ = environment(home, **settings) | {"PATH": f"{Path(CLOSEOUT).parent}:{os.environ['PATH']}"}
    with (home.parent / "answers").open("w+") as answers:
        command = ["bash", "-ec", f"trap 'kill $(jobs -p); wait' EXIT\n{script}"]
        shell = subprocess.Popen(command, cwd=home.parent, env=environ, stdout=answers, start_new_session=True)
        try:
            assert shell.wait(120) == 0
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGTERM)
        answers.seek(0)
        return json.loads(answers.readlines()[-1])


def test_the_readmes_lines_connect_a_shop(home):
    port = free_port()
    # A busy machine may need longer than the reader's six seconds.
    wait = "until api /events | grep -q order.closed; do sleep 1; done"
    script = apart("README.md").replace("8000", str(port)).replace("sleep 6", wait)
    events = last_answer_of(script, home, web__port=port)["events"]
    assert [(one["type"], one["data"]["order_no"]) for one in events] == [("order.paid", "A1"), ("order.closed", "A2")]


@pytest.mark.slow
def test_the_example_shop_sells_teapots(home):
    program("openssl")
    port, shop_port = free_port(), free_port()
    shop = f"http://127.0.0.1:{shop_port}"
    (home.parent / "examples").symlink_to(ROOT / "examples")
    script = re.sub("8000|5000", lambda found: str(port if found[0] == "8000" else shop_port), apart("connecting.md"))
    # What the reader does by eye: wait for both to start, copy the order's number, and look again.
    started = f"until curl -sf $CLOSEOUT_URL/healthz && curl -sf {shop}; do sleep 0.2; done\n"
    number = rf"""$(curl -s {shop} | sed -E 's/.*"order_no":"([^"]+)".*/\1/')"""
    script = script.replace("curl -d", f"{started}curl -d").replace("ORDER_NO", number)
    script += f"until curl -s {shop} | grep -q '\"paid\"'; do sleep 0.2; done; curl -s {shop}"
    shown = last_answer_of(script, home, web__port=port)
    assert ([order["state"] for order in shown["orders"]], shown["stock"]["teapot"]) == (["paid"], 1)


@pytest.mark.slow
def test_the_chosen_backends_start(home):
    program("redis-server", "valkey-server")
    chosen = re.fullmatch(r"CLOSEOUT_BACKENDS=(\S+) closeout up\n", apart("backends.md"))[1]
    with Installation(home, backends=chosen) as shop:
        shop.up()
        assert set(shop.api("/stats")["backends"]) == {*chosen.split(","), "scan"}
