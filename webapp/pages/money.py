"""The money page: a period's way from sales to what each gateway still holds, its lines, and the ledger export."""

from tempfile import TemporaryFile

from flask import Response, render_template, request, send_file, stream_with_context
from flask.typing import ResponseReturnValue

from closeout.backoffice.casework.labels import CHANGES
from closeout.backoffice.money import labels
from closeout.backoffice.money.export import ExportFormat, LedgerExport
from closeout.backoffice.money.figures import Figure, MoneyLine, Scope, every_line, page_of_lines, total_by_currency
from closeout.backoffice.money.overview import latest_month, orders_of, payout_rows_of, read_overview
from closeout.backoffice.periods import Period, today
from closeout.backoffice.reports.files import MEDIA_TYPES
from closeout.clock import EPOCH
from closeout.money import currency_code, to_major
from closeout.movements import providers_id
from closeout.services.accounts import all_accounts
from closeout.services.permissions import Permission
from closeout.spreadsheet import csv_chunks
from webapp.pages.shell import actor, inputs, page_blueprint, requires, wants_csv
from webapp.services import store

bp = page_blueprint("money")

_HEADERS = ("at", "account", "kind", "order_no", "payment_id", "amount", "fee", "net", "currency", "payout_id")
_MOST_SKIPPED = 10**12


@bp.get("/money")
@requires(Permission.VIEW)
def index() -> ResponseReturnValue:
    period, this_day = _period(), today(store())
    with store().read() as tx:
        overview = read_overview(tx, _scope(period), however_long="earlier" in request.args)
        accounts = all_accounts(tx)
    return render_template(
        "money/index.html",
        period=period,
        overview=overview,
        accounts=accounts,
        shortcuts={"this": Period.month_of(this_day), "last": Period.month_before(this_day)},
        zone=store().settings.timezone.key,
        words=labels,
    )


@bp.get("/money/lines")
@requires(Permission.VIEW)
def lines() -> ResponseReturnValue:
    period, figure = _period(), Figure(inputs.choice("figure", list(Figure)) or Figure.NET)
    scope = _scope(period)
    # What was held before, or is held at the end, is made of every line until then.
    if until := inputs.choice("until", ("start", "end")):
        scope = Scope(EPOCH, scope.start if until == "start" else scope.end, scope.account, scope.currency)
    if wants_csv():
        file = TemporaryFile()  # noqa: SIM115 (closed once it is sent; a slow download must not hold the query open)
        file.writelines(csv_chunks(_HEADERS, map(_cells, every_line(store(), scope, figure))))
        file.seek(0)
        return send_file(file, "text/csv", as_attachment=True, download_name=f"{figure}-{period.slug}.csv")
    skip = min(inputs.number("cursor") or 0, _MOST_SKIPPED)
    with store().read() as tx:
        sums = total_by_currency(tx, scope, figure)
        shown = page_of_lines(tx, scope, figure, skip=skip, limit=inputs.PAGE_SIZE)
        orders, payout_rows = orders_of(tx, shown), payout_rows_of(tx, shown)
    count = sum(total.lines for total in sums.values())
    return render_template(
        "money/lines.html",
        period=period,
        figure=figure,
        until=until,
        lines=shown,
        orders=orders,
        payout_rows=payout_rows,
        count=count,
        amounts={currency: total.amount_minor for currency, total in sums.items()},
        next_cursor=skip + len(shown) if skip + len(shown) < count else None,
        kinds=CHANGES,
        words=labels,
    )


@bp.get("/money/ledger.<any(csv, xlsx):format>")
@requires(Permission.VIEW)
def export(format: ExportFormat) -> ResponseReturnValue:
    scope = _scope(period := _period())
    table = LedgerExport(store(), actor(), period, scope.account, scope.currency)
    if format == "csv":
        disposition = {"Content-Disposition": f'attachment; filename="{table.name}.csv"'}
        return Response(stream_with_context(table.as_csv()), mimetype=MEDIA_TYPES[format], headers=disposition)
    file = TemporaryFile()  # noqa: SIM115 (closed once it is sent)
    table.write(format, file)
    file.seek(0)
    return send_file(file, MEDIA_TYPES[format], as_attachment=True, download_name=f"{table.name}.xlsx")


def _period() -> Period:
    """Read the period. One end alone stands for the rest of its month, and none for the latest month with money."""
    first, last = inputs.day("from"), inputs.day("to")
    if day := first or last:
        month = Period.month_of(day)
        return Period(first or month.first, last or month.last)
    with store().read() as tx:
        return latest_month(tx)


def _scope(period: Period) -> Scope:
    currency = inputs.text("currency")
    start, end = period.bounds(store().settings.timezone)
    return Scope(start, end, inputs.text("account"), currency_code(currency) if currency else None)


def _cells(line: MoneyLine) -> list[object]:
    amounts = (to_major(minor, line.currency) for minor in (line.gross_minor, line.fee_minor, line.net_minor))
    named = (line.account, line.kind, line.order_no, providers_id(line.reference))
    return [line.at, *named, *amounts, line.currency, line.payout_id and providers_id(line.payout_id)]
