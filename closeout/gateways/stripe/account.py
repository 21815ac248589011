"""A Stripe account's keys, and what Stripe's ids look like."""

import re
from collections.abc import Collection

from closeout.gateways.account import GatewayAccount, IssuedId, Token
from closeout.gateways.protocol import Gateway
from closeout.movements import IdKind, Kind
from closeout.settings import Settings
from closeout.settings.fields import Secret, WebUrl


def dashboard_url(ids: Collection[str], account_id: str | None = None, *, is_test: bool = False) -> str | None:
    """Return the Dashboard's page for a payment, which it finds by its intent or its charge."""
    payment_id = max((one for one in ids if re.fullmatch(r"(pi|ch|py)_\w+", one, re.ASCII)), default=None)
    path = [account_id, "test" if is_test else None, "payments", payment_id]
    return payment_id and "/".join(["https://dashboard.stripe.com", *filter(None, path)])


class StripeAccount(GatewayAccount):
    # A payment has an intent, a charge and a balance transaction, and may have a Session.
    id_kinds = (
        IdKind("pi", re.compile(r"pi_\w+", re.ASCII), (Kind.PAYMENT,)),
        IdKind("ch", re.compile(r"(ch|py)_\w+", re.ASCII), (Kind.PAYMENT,)),
        IdKind("cs", re.compile(r"cs_\w+", re.ASCII), (Kind.PAYMENT,)),
        IdKind("re", re.compile(r"(re|pyr)_\w+", re.ASCII), (Kind.REFUND,)),
        IdKind("du", re.compile(r"(du|dp)_\w+", re.ASCII), (Kind.CHARGEBACK,)),
        IdKind("txn", re.compile(r"txn_\w+", re.ASCII), tuple(Kind)),
    )
    merchant_keys = ()  # Stripe issues the ids, so one that it does not know is an error already
    has_statements = True
    authorises = True

    api_key: Token
    webhook_secret: Secret | None = None
    stripe_account: IssuedId | None = None
    base_url: WebUrl | None = None

    def open(self, settings: Settings) -> Gateway:
        from closeout.gateways.stripe.gateway import Stripe

        return Stripe(self)

    def payment_url(self, ids: Collection[str]) -> str | None:
        return dashboard_url(ids, self.stripe_account, is_test="_test_" in self.api_key.get_secret_value())
