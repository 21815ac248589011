"""The currency that an installation mostly works in. It is only for examples: no amount is ever read by it."""

from collections import Counter

from babel.core import get_global
from babel.numbers import get_territory_currencies
from sqlalchemy import select

from closeout.money import DIGITS
from closeout.store import Tx
from closeout.store.tables.orders import orders

_SAMPLE = 200


def usual_currency(tx: Tx) -> str:
    """Return the commonest currency of the latest orders, or else that of a source or of the time zone's country."""
    latest = Counter(tx.conn.scalars(select(orders.c.currency).order_by(orders.c.id.desc()).limit(_SAMPLE)))
    candidates = [
        *(currency for currency, _ in latest.most_common(1)),
        *(source.currency for source in tx.settings.sources.values()),
        *_currencies_in(tx.settings.timezone.key),
    ]
    return next((currency for currency in candidates if currency and currency in DIGITS), "USD")


def _currencies_in(zone: str) -> list[str]:
    territory = get_global("zone_territories").get(get_global("zone_aliases").get(zone, zone))
    return get_territory_currencies(territory) if territory else []
