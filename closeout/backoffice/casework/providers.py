"""Where money was paid: an account's provider by name, and the provider's own page for a payment."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select

from closeout.backoffice.casework.labels import PROVIDERS
from closeout.backoffice.wording.reader import Reader
from closeout.gateways import gateway_accounts
from closeout.gateways.stripe.account import dashboard_url
from closeout.language import N_
from closeout.orders.ledger.entries import Entry
from closeout.settings import DEFAULT_ACCOUNT
from closeout.store import Tx
from closeout.store.sql import among
from closeout.store.tables.reconcile import statements


class Place(NamedTuple):
    account: str | None = None
    provider: str | None = None  # a key of PROVIDERS
    url: str | None = None  # of the payment, at the provider

    def name(self, reader: Reader) -> str | None:
        """Return words such as "Stripe (account main)", or None if nothing is known."""
        names = {"provider": reader.label(PROVIDERS, self.provider), "account": self.account}
        if self.account in (None, DEFAULT_ACCOUNT):
            return names["provider"] or None
        if self.provider:
            return reader.say(N_("%(provider)s (account %(account)s)"), names)
        return reader.say(N_("the provider of account %(account)s"), names)


@dataclass(frozen=True, slots=True)
class Providers:
    """Tells a provider from an account's `gateway`, or else from the format of its statements."""

    tx: Tx
    of_statements: dict[int, str]
    of_accounts: dict[str, set[str]]

    @classmethod
    def read(cls, tx: Tx, entries: Collection[Entry]) -> "Providers":
        """Read what is needed to place any account, and these entries, whose records must be loaded."""
        is_a_providers = among(statements.c.format, PROVIDERS) & statements.c.withdrawn_at.is_(None)
        listing = among(statements.c.id, set(filter(None, map(_statement_of, entries))))
        formats = tx.conn.execute(select(statements.c.id, statements.c.format).where(listing, is_a_providers))
        of_statements, of_accounts = dict(formats.all()), defaultdict(set)
        for account, name in tx.conn.execute(
            select(statements.c.account, statements.c.format).where(is_a_providers).distinct()
        ):
            of_accounts[account].add(name)
        return cls(tx, of_statements, of_accounts)

    def of_entry(self, entry: Entry, orders_account: str | None) -> Place:
        if not entry.is_listed and not entry.awaits_line:  # cash
            return Place()
        account = entry.account or next((one.account for one in entry.records if one.account), orders_account)
        return self.place(account, entry.ids, self.of_statements.get(_statement_of(entry) or 0))

    def place(self, account: str | None, ids: Collection[str] = (), listed_by: str | None = None) -> Place:
        """Place a payment with these ids. `listed_by` is the provider whose statement lists it."""
        gateway = gateway_accounts(self.tx.settings).get(account or "")
        if gateway and gateway.gateway in PROVIDERS:
            return Place(account, gateway.gateway, gateway.payment_url(ids))
        # Any provider's files may be given for the default account, so they say nothing of its other money.
        used = set() if account == DEFAULT_ACCOUNT else self.of_accounts.get(account or "", set())
        provider = listed_by or (min(used) if len(used) == 1 else None)
        return Place(account, provider, _url_without_gateway(provider, ids))


def _statement_of(entry: Entry) -> int | None:
    return entry.line.origin.statement_id if entry.line and entry.line.origin else None


def _url_without_gateway(provider: str | None, ids: Collection[str]) -> str | None:
    if provider == "stripe":
        return dashboard_url(ids)
    theirs = [one for one in ids if re.fullmatch(r"[0-9A-Z]{17}", one)]
    return f"https://www.paypal.com/activity/payment/{theirs[0]}" if provider == "paypal" and len(theirs) == 1 else None
