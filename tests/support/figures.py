"""Finding the figures that a page links, and working each out again from the rows of the list that it opens."""

import re
from collections import Counter
from decimal import Decimal
from html import unescape
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from tests.support.console import text_of

_LINK = re.compile(r'<a\b([^>]*?)href="(/[^"]*)"([^>]*)>(.*?)</a>', re.DOTALL)
_MONEY = re.compile(r'<span class="money">(-?[\d,.]+) <small>(\w+)</small></span>')
_COUNT = re.compile(r"(?<!\S)\d[\d,]*(?!\S)")
# A link to one record may show its number or its amount, and a calendar's link shows a day.
_ONE_RECORD = re.compile(r"/orders/.+|/(cases|transactions|payouts|audit|reports|reconciliation/statements)/\d.*")
_A_RUN = re.compile(r"/reconciliation/runs/\d+")


class Figure(NamedTuple):
    words: str
    href: str
    count: int | None
    amounts: Counter  # by currency


def _amounts(found):
    amounts = Counter()
    for amount, currency in found:
        amounts[currency] += Decimal(amount.replace(",", ""))
    return amounts


def linked_figures(page):
    """Every link on a page that shows a count or an amount."""
    for before, href, after, inner in _LINK.findall(page.html):
        href, attributes = unescape(href), before + after
        is_toggle = 'class="card"' in attributes and "aria-current" in attributes  # a chosen tile clears its filter
        if _ONE_RECORD.fullmatch(href) or _A_RUN.fullmatch(href) or 'class="cover' in attributes or is_toggle:
            continue
        stressed = re.search(r'<strong>(.*?)</strong>|<span class="pill[^>]*>(.*?)</span>', inner, re.DOTALL)
        count = _COUNT.search(text_of(_MONEY.sub("", stressed[0] if stressed else inner)))
        if (amounts := _amounts(_MONEY.findall(inner))) or count:
            yield Figure(text_of(inner), href, count and int(count[0].replace(",", "")), amounts)


def _table_rows(html, title=None):
    """The rows of the table with this title, or else of the last one."""
    tables = re.findall(rf'role="group" aria-label="{title or "[^>]*"}" tabindex="0">.*?</table>', html, re.DOTALL)
    return re.findall(r"<tr\b.*?</tr>", tables[-1].partition("<tbody>")[2], re.DOTALL) if tables else []


def _rows(page):
    match page.path:
        case "/orders" | "/cases" | "/payouts" | "/money/lines":
            return _table_rows(page.html)
        case "/failed":
            return _table_rows(page.html, "Failed closes")
        case "/alerts":
            return _table_rows(page.html, "Active alerts")
        case "/pauses":
            return re.findall(r"<h2>Backlog of", page.html)
        case path if _A_RUN.fullmatch(path):
            return re.findall(r'<li class="finding">', page.html)
    raise AssertionError(f"Say here how to read the list at {page.path}, since a figure links to it.")


def worked_out(console, figure):
    """The figure as the rows on all pages of its list give it."""
    rows, path = [], figure.href
    while path:
        rows += _rows(page := console.get(path))
        path = page.link("next")
    column = {"fees": 1, "net": 2}.get(parse_qs(urlsplit(figure.href).query).get("figure", [""])[0], 0)
    amounts = _amounts(found[column] for row in rows if figure.amounts and (found := _MONEY.findall(row)))
    return figure._replace(count=None if figure.count is None else len(rows), amounts=amounts)
