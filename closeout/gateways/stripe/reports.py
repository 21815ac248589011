"""A day's itemized reports from Stripe: of balance changes, with the columns that lead to orders, and of payouts."""

import time
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from closeout.gateways.causes import Unsure
from closeout.gateways.messages import GatewayMessage, Id, Instant
from closeout.gateways.protocol import Download
from closeout.gateways.stripe.api import Api, Fields, read
from closeout.gateways.stripe.messages import StripePage

_ACTIVITY = "balance_change_from_activity.itemized.3"
# No description and no customer columns: they hold buyers' details.
_COLUMNS = (
    "balance_transaction_id created_utc available_on_utc currency gross fee net reporting_category source_id"
    " charge_id payment_intent_id customer_facing_amount customer_facing_currency"
)
_PAYOUTS = "payouts.itemized.3"
_PAYOUT_COLUMNS = (
    "payout_id effective_at_utc currency gross fee net reporting_category payout_expected_arrival_date payout_status"
    " payout_reversed_at_utc trace_id"
)
_RUNS = "/v1/reporting/report_runs"
# A run that takes longer than these is found again by the next fetch.
_POLL_SECONDS = (0.2, 1, 2, 4)


class _ReportType(GatewayMessage):
    data_available_start: Instant | None = None
    data_available_end: Instant


class _Parameters(GatewayMessage):
    interval_start: Instant | None = None
    interval_end: Instant | None = None
    columns: tuple[str, ...] = ()
    currency: str | None = None
    reporting_category: str | None = None


class _File(GatewayMessage):
    id: Id
    size: int | None = None


class _Run(GatewayMessage):
    id: Id
    status: str
    report_type: str
    parameters: _Parameters = _Parameters()
    result: _File | None = None


def download_activity(api: Api, start: datetime, end: datetime, metadata_keys: Sequence[str], into: Path) -> Download:
    columns = (*_COLUMNS.split(), *(f"payment_metadata[{key}]" for key in metadata_keys))
    return _download(api, _ACTIVITY, start, end, columns, into)


def download_payouts(api: Api, start: datetime, end: datetime, into: Path) -> Download:
    return _download(api, _PAYOUTS, start, end, tuple(_PAYOUT_COLUMNS.split()), into)


def _download(
    api: Api, report_type: str, start: datetime, end: datetime, columns: tuple[str, ...], into: Path
) -> Download:
    available = api.get(_ReportType, f"/v1/reporting/report_types/{report_type}")
    if end > available.data_available_end:
        return Download.NOT_READY
    if available.data_available_start:
        if end <= available.data_available_start:
            return Download.NO_TRADES
        start = max(start, available.data_available_start)  # Stripe refuses to start before the account's first day
    wanted = _Parameters(interval_start=start, interval_end=end, columns=columns)
    run = _earlier_run(api, report_type, wanted) or _new_run(api, report_type, start, end, columns)
    for seconds in _POLL_SECONDS:
        if run.status != "pending":
            break
        time.sleep(seconds)
        run = api.get(_Run, f"{_RUNS}/{quote(run.id, safe='')}")
    if run.status == "pending":
        return Download.NOT_READY
    if run.status != "succeeded" or run.result is None:
        raise Unsure("gateway_down", f"report_run.{run.status}")
    return _save(api, run.result, into)


def _earlier_run(api: Api, report_type: str, wanted: _Parameters) -> _Run | None:
    runs = (run for run in api.get(StripePage[_Run], _RUNS, {"limit": 100}).data if run.status != "failed")
    return next((run for run in runs if (run.report_type, run.parameters) == (report_type, wanted)), None)


def _new_run(api: Api, report_type: str, start: datetime, end: datetime, columns: Sequence[str]) -> _Run:
    fields: Fields = {
        "report_type": report_type,
        "parameters[interval_start]": int(start.timestamp()),
        "parameters[interval_end]": int(end.timestamp()),
        "parameters[columns][]": columns,
    }
    return read(_Run, api.post(_RUNS, fields))


def _save(api: Api, file: _File, into: Path) -> Download:
    url = f"{api.files_url}/v1/files/{quote(file.id, safe='')}/contents"
    with api.client.download(url, api.headers, beside=into) as scratch:
        if file.size not in (None, scratch.stat().st_size):  # Stripe gives no hash
            raise Unsure("gateway_damaged_statement")
        with scratch.open("rb") as lines:
            if not any(line.strip() for line in islice(lines, 1, 3)):
                return Download.NO_TRADES
        scratch.replace(into)
    return Download.SAVED
