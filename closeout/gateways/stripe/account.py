"""A Stripe account's keys, and what Stripe's ids look like."""

import re

from closeout.gateways.account import GatewayAccount, IssuedId, Token
from closeout.gateways.protocol import Gateway
from closeout.movements import IdKind, Kind
from closeout.settings import Settings
from closeout.settings.fields import Secret, WebUrl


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
