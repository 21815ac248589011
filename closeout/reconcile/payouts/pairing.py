"""Deciding which of a bank's credits are which payouts. Nothing here touches the database.

The result depends only on the payouts, the credits and people's decisions, and not on the order in which they came.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from closeout.movements import Kind
from closeout.orders.ledger.mentions import suggested_by
from closeout.orders.ledger.records import ArrivedBy, PayoutMatch, payout_match_of
from closeout.orders.ledger.transactions import Transaction, allocate
from closeout.reconcile.payouts.model import Payout
from closeout.reconcile.payouts.naming import PayoutNames, names_another
from closeout.settings import DEFAULT_ACCOUNT, Settings
from closeout.settings.accounts import Account

_ZONES_APART = timedelta(hours=12)  # the bank's day may be behind the gateway's
_BEFORE_DUE = timedelta(days=2)  # a gateway may date a payout by the day on which it expects it to arrive


def bank_of(settings: Settings, account: str) -> str | None:
    """Return the account that this one pays out to, or None if the settings do not say."""
    return settings.accounts[account].pays_out_to if account in settings.accounts else None


def is_a_bank(settings: Settings, account: str) -> bool:
    """Return whether some account pays out to this one."""
    return any(other.pays_out_to == account for other in settings.accounts.values())


def wait_ends(settings: Settings, payout: Payout) -> datetime:
    """Return the time by which a payout should have reached the bank."""
    account = settings.accounts.get(payout.account) or Account()
    return max(payout.at, payout.due_at or payout.at) + account.payout_wait


def fits_by_amount(settings: Settings, payout: Payout, credit: Transaction) -> bool:
    """Return whether a credit has a payout's amount and currency, at about its time, and seems to be nothing else."""
    earliest = payout.at - _ZONES_APART
    if payout.due_at:
        earliest = min(earliest, payout.due_at - _BEFORE_DUE)
    return (
        (credit.amount_minor, credit.currency) == (payout.due_minor, payout.currency)
        and any(earliest <= line.latest and line.at <= wait_ends(settings, payout) for line in credit.records)
        and _is_at_its_bank(settings, payout, credit)
        and not suggested_by(credit.records)
        and not names_another(payout, texts_of(credit))
    )


def texts_of(credit: Transaction) -> list[str]:
    """Return everything in a credit's lines that may hold a payout's id."""
    said = ((line.text, line.payer, line.order_no, *line.ids, *line.related_ids) for line in credit.records)
    return [text for texts in said for text in texts if text]


def pair(
    settings: Settings, payouts: Sequence[Payout], credits_: Iterable[Transaction]
) -> dict[Transaction, PayoutMatch | None]:
    """Return the match that each credit should have. The orders that its records name must have been looked up."""
    names, known = PayoutNames(payouts), {payout.id for payout in payouts}
    matches: dict[Transaction, PayoutMatch | None] = {}
    unnamed = []
    for credit in (one for one in credits_ if one.kind == Kind.PAYMENT):
        was = payout_match_of(credit.records)
        if any(allocation.is_allocated for allocation in allocate(credit, credit.allocations)):
            matches[credit] = was if was and not was.payouts else None
        elif was and was.rule == ArrivedBy.PERSON and known.issuperset(was.payouts):
            matches[credit] = was
        elif named := [one for one in names.named_in(texts_of(credit)) if _is_at_its_bank(settings, one, credit)]:
            matches[credit] = _by_id(named, credit)
        else:
            matches[credit] = None
            unnamed.append(credit)
    taken = {row_id for match in matches.values() if match for row_id in match.payouts}
    return matches | _by_amount(settings, [one for one in payouts if one.id not in taken], unnamed)


def _by_id(named: Sequence[Payout], credit: Transaction) -> PayoutMatch | None:
    """Match the one payout that a credit names. Among several, the amount must tell: one's own, or their sum."""
    alike = [one for one in named if one.currency == credit.currency]
    equal = [one for one in alike if one.due_minor == credit.amount_minor]
    for meant in (named, alike, equal):
        if len(meant) == 1:
            return PayoutMatch((meant[0].id,), ArrivedBy.ID)
    if alike and sum(one.amount_minor for one in alike) == credit.amount_minor:
        return PayoutMatch(tuple(sorted(one.id for one in alike)), ArrivedBy.ID)
    return None


def _by_amount(
    settings: Settings, payouts: Iterable[Payout], credits_: Iterable[Transaction]
) -> dict[Transaction, PayoutMatch]:
    """Match each payout and credit that fit each other and nothing else."""
    by_amount = defaultdict(list)
    for payout in (one for one in payouts if one.due_minor):
        by_amount[payout.due_minor].append(payout)
    fitting = [
        (payout.id, credit)
        for credit in credits_
        for payout in by_amount[credit.amount_minor]
        if fits_by_amount(settings, payout, credit)
    ]
    counts = Counter[object](side for both in fitting for side in both)
    return {
        credit: PayoutMatch((row_id,), ArrivedBy.AMOUNT)
        for row_id, credit in fitting
        if counts[row_id] == counts[credit] == 1
    }


def _is_at_its_bank(settings: Settings, payout: Payout, credit: Transaction) -> bool:
    """Return whether the credit is on the payout's bank account. A match stays if the shop changes its bank later."""
    was = payout_match_of(credit.records)
    accounts = {line.account or DEFAULT_ACCOUNT for line in credit.records if line.origin}
    return bank_of(settings, payout.account) in accounts or bool(was and payout.id in was.payouts)
