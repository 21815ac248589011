"""Reporting on, exporting and signing off a month of statement lines with fees and daily payouts."""

import argparse
import re
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime

from bench import harness
from bench.reconcile import NO_BRAKE, closeout, first_number, store_orders, timed
from closeout.backoffice.periods import Period
from closeout.money import to_major
from tests.support.console import sign_in
from tests.support.servers import PostgresServer

MONTH = Period.month_before(datetime.now(UTC).date())
ACCOUNTS = '\n[accounts.cards]\npays_out_to = "bank"\n[accounts.bank]'
# There is no command for it, and a process of its own shows its memory.
SIGN_OFF = f"""
from closeout.backoffice.periods import Period
from closeout.backoffice.reports.archive import newest_report
from closeout.backoffice.reports.signing import sign_off
from closeout.settings import load_settings
from closeout.store import Actor, Store
with Store.open(load_settings()) as store:
    with store.read() as tx:
        report = newest_report(tx, Period.from_slug("{MONTH.slug}"))
    sign_off(store, Actor.shell(), report, "A benchmark", incomplete_too=True)
"""


def write_statement(path, count):
    """Write the payments of `store_orders`, spread over the month, with a payout for each day. Return the fees."""
    days, fees_minor = list(MONTH.days()), 0
    with path.open("w") as file:
        file.write("order_no,payment_id,amount,currency,paid_at,type,fee,payout_id\n")
        for n, day in enumerate(days):
            numbers, net_minor = range(n * count // len(days), (n + 1) * count // len(days)), 0
            for place, i in enumerate(numbers):
                amount_minor, number = 100 + i * 7919 % 99900, first_number(0) + i
                fee_minor = amount_minor * 6 // 1000
                net_minor, fees_minor = net_minor + amount_minor - fee_minor, fees_minor + fee_minor
                minutes, second = divmod(place * 86_000 // len(numbers), 60)
                at, amount = f"{day} {minutes // 60:02}:{minutes % 60:02}:{second:02}", to_major(amount_minor, "CNY")
                file.write(
                    f"ORD{number},TX4200{number},{amount},CNY,{at},payment,{to_major(fee_minor, 'CNY')},po_{n}\n"
                )
            file.write(f",po_{n},{to_major(net_minor, 'CNY')},CNY,{day} 23:59:00,payout,,po_{n}\n")
    return fees_minor


def measure(postgres, count):
    with harness.installation(postgres, toml=NO_BRAKE + ACCOUNTS) as shop:
        home, days = shop.world.store.settings.home, ("--from", str(MONTH.first), "--to", str(MONTH.last))
        start_ms, end_ms = MONTH.span(UTC)
        store_orders(shop, count, "all new")
        harness.query(shop, f"UPDATE orders SET created_at = {start_ms} + (id - 1) * {(end_ms - start_ms) // count}")
        fees_minor = write_statement(home / "month.csv", count)
        closeout(shop, postgres, "reconcile", home / "month.csv", "--account", "cards")
        if postgres:
            harness.query(shop, "VACUUM ANALYZE")

        figures = {"report": closeout(shop, postgres, "report", *days, "--out", home / "report.html")}
        assert f"Fees: {to_major(fees_minor, 'CNY'):,} CNY." in (home / "output").read_text()
        for format in ("csv", "xlsx"):
            export = ("ledger", "export", *days, "--out", home / f"ledger.{format}")
            figures[f"export as {format}"] = closeout(shop, postgres, *export)
            assert f"Rows: {count + MONTH.last.day:,}." in (home / "output").read_text()
        figures["sign-off"] = timed([sys.executable, "-c", SIGN_OFF], shop.environ, home / "output", postgres)
        figures["report, signed off"] = closeout(shop, postgres, "report", *days, "--out", home / "report.html")

        console = sign_in(shop.world)
        for title, path in (("money page", "/money"), ("a figure's lines", "/money/lines?figure=sales")):
            began = time.perf_counter()
            assert console.get(path).status == 200
            figures[title] = {"s": time.perf_counter() - began}
    return figures


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--only", default="", help="run only the databases whose name matches this pattern")
    options = parser.parse_args(argv)
    runs = defaultdict(list)
    with PostgresServer(durable=True) as postgres:
        for database, server in (("PostgreSQL", postgres), ("SQLite", None)):
            for _ in range(options.repeat if re.search(options.only, database) else 0):
                whole, tenth = (measure(server, count) for count in (options.lines, options.lines // 10))
                for work, figures in whole.items():
                    growth = {
                        f"{name} times a tenth": figures[name] / tenth[work][name] for name in {"s", "MiB"} & {*figures}
                    }
                    runs[f"{database}, {work}"].append(figures | dict(sorted(growth.items())))
    for title, figures in runs.items():
        harness.show(title, harness.medians(figures))


if __name__ == "__main__":
    main()
