"""Deciding whether to hold a run for a person, and stopping its orders' timeouts while it is held.

A run is held if it would change unusually many orders, or if a file looks like a slip: given for the wrong account, in
the wrong unit, or a second time. A slip shows in most of a file's lines, so it is detected by their share, however
small the file is.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, exists, func, select

from closeout.errors import Refusal
from closeout.language import N_
from closeout.movements import Kind
from closeout.orders.model import BATCH
from closeout.reconcile.rereading import lost_lines
from closeout.reconcile.runs import RECONCILE, Action, FindingKind, Run, Status, list_runs
from closeout.reconcile.shards import Shards, in_sample
from closeout.reconcile.statements import RunFile
from closeout.reconcile.workspace import RUNNING_TOTAL, Workspace, pairs, work
from closeout.reconcile.workspace import lines as staged_lines
from closeout.services.accounts import named_accounts
from closeout.settings import DEFAULT_ACCOUNT
from closeout.settings.sections import Reconcile
from closeout.store import Store, Tx
from closeout.store.tables.ledger import ledger, records
from closeout.store.tables.orders import State, orders
from closeout.store.tables.reconcile import findings, statements
from closeout.timeouts.backlog import brake, lift_brake

FEWEST_ALIKE = 3  # lines that are wrong in exactly the same way
FEWEST_TROUBLED = 10  # orders that would get a new case of one kind
_FACTORS = (100, 1000)  # minor units in a major one

_EVERY_TOO_LARGE = N_(
    "Nothing fits: every amount is %(factor)s times its order's. The file may be in minor units, such as cents."
)
_MOST_TOO_LARGE = N_(
    "%(count)s of %(lines)s amounts are %(factor)s times their order's. The file may be in minor units, such as cents."
)
_PROVIDERS = {"wechat": "WeChat Pay", "alipay": "Alipay", "stripe": "Stripe", "paypal": "PayPal", "adyen": "Adyen"}
_LEFT_OVER = (
    select(func.count())
    .join_from(work, orders, orders.c.order_no == work.c.subject)
    .where(work.c.kind == Kind.PAYMENT.value)
)


def trips(settings: Reconcile, fixes: int, compared: int) -> bool:
    """Return whether this many affected orders, out of those compared, are enough to hold a run."""
    many = fixes > settings.brake_orders and fixes * 100 > compared * settings.brake_percent
    return many or fixes > settings.brake_always


def too_many(count: int, compared: int) -> Refusal:
    return Refusal(
        "too_many_changes",
        "It would change, open a case for or ask for a refund of %(count)s orders, of %(compared)s compared.",
        count=count,
        compared=compared,
    )


def count_compared(space: Workspace, run: Run, previous: Run | None) -> int:
    """Count what a run compares, which is the base of the brake's percentage.

    That is its files' lines plus the other orders that have a deadline. For a run with no files, it is the orders that
    have a deadline or have changed since the previous run.
    """
    compared: ColumnElement[bool] = orders.c.deadline.is_not(None)
    if run.files:
        listed = select(func.count(func.distinct(orders.c.id)))
        listed = listed.join_from(staged_lines, orders, orders.c.order_no == staged_lines.c.order_no).where(compared)
        beside = run.lines - space.conn.execute(listed).scalar_one()
    else:
        compared |= orders.c.updated_at >= (previous.started_at if previous else 0)
        beside = 0
    return beside + space.conn.execute(select(func.count()).where(compared)).scalar_one()


def count_braking(tx: Tx, run_id: int) -> int:
    """Count the run's findings that count toward the brake's limits."""
    return tx.conn.execute(select(func.count()).where(findings.c.run_id == run_id, findings.c.brakes)).scalar_one()


def apply_brake(store: Store, run_id: int) -> None:
    """Stop the timeouts of the orders that a held run would change."""
    after_id = 0
    theirs = select(findings.c.id, findings.c.order_id).where(
        findings.c.run_id == run_id, findings.c.brakes, findings.c.order_id.is_not(None)
    )
    while True:
        with store.write(RECONCILE) as tx:
            rows = tx.conn.execute(theirs.where(findings.c.id > after_id).order_by(findings.c.id).limit(BATCH)).all()
            if not rows:
                return
            brake(tx, [row.order_id for row in rows], run_id)
        after_id = rows[-1].id


def release_brake(store: Store, run_id: int) -> None:
    """Put a run's orders back on their timers, except those that another held run would change."""
    with store.read() as tx:
        if not tx.conn.scalar(select(exists().where(orders.c.braked_by == run_id))):
            return
        others = [run.id for run in list_runs(tx, Status.HELD) if run.id != run_id]
    # An order bears the mark of one run only, and another held run may want it too.
    for other_id in others:
        apply_brake(store, other_id)
    more = True
    while more:
        with store.write(RECONCILE) as tx:
            more = lift_brake(tx, run_id)


@dataclass(frozen=True, slots=True)
class Slips:
    """The signs that a run's files were given wrongly: for another account, in another unit, or a second time."""

    evident: Refusal | None = None  # from the files and their lines alone
    is_possible: bool = False  # so many lines are odd that a rehearsal must tell
    lines: int = 0  # that belong to known orders

    def shown_by_rehearsal(self, tx: Tx, run_id: int) -> Refusal | None:
        """Return the likely slip if the rehearsal's findings show one."""
        troubled = (findings.c.run_id == run_id) & findings.c.brakes & (findings.c.action == Action.CASE.value)
        query = select(findings.c.kind, func.count()).where(troubled, findings.c.lines > 0).group_by(findings.c.kind)
        counts = {kind: count for kind, count in tx.conn.execute(query)}  # noqa: C416
        twice = counts.get(FindingKind.DUPLICATE_PAYMENT, 0) + counts.get(FindingKind.PAID_BUT_CLOSED, 0)
        if self._is_most(twice):
            return Refusal(
                "paid_twice",
                "%(count)s of its %(lines)s payments would be a second payment of their order, or be owed back."
                " The file may list money that is recorded already, with other times or under another account.",
                count=twice,
                lines=self.lines,
            )
        if self._is_most(differing := counts.get(FindingKind.AMOUNT_MISMATCH, 0)):
            return Refusal(
                "amounts_differ",
                "%(count)s of its %(lines)s payments differ from their order's amount."
                " The amount may have been read from the wrong column, such as one that is net of fees.",
                count=differing,
                lines=self.lines,
            )
        return None

    def _is_most(self, count: int) -> bool:
        return count >= FEWEST_TROUBLED and 2 * count > self.lines


def look_for_slips(shards: Shards, account: str, files: Sequence[RunFile], plain: int) -> Slips:
    """Look for signs that the files were given wrongly. `plain` is the number of lines that SQL has matched.

    Call it right after matching, while `work` holds only the lines that SQL could not match.
    """
    if not files:
        return Slips()
    space = shards.space
    left_over = _count(space)
    lines = left_over + plain
    causes = [cause for file in files for cause in _of_another_account(space.tx, account, file)]
    causes += lost_lines(space, account, files)
    causes += [
        *_refunds_too_large(space, lines),
        *_recorded_elsewhere(shards, account, lines, in_sample(files)),
    ]
    if 2 * left_over <= lines:
        return Slips(next(iter(causes), None), lines=lines)
    causes += _slips_in_most_lines(space, lines)
    is_first_payment = (orders.c.state == State.PENDING.value) & (orders.c.amount_minor == work.c.amount_minor)
    return Slips(next(iter(causes), None), _count(space, ~is_first_payment) >= FEWEST_TROUBLED, lines)


def _count(space: Workspace, *conditions: ColumnElement[bool]) -> int:
    return space.conn.execute(_LEFT_OVER.where(*conditions)).scalar_one()


def _refunds_too_large(space: Workspace, payments: int) -> Iterator[Refusal]:
    refunds = select(func.count()).join_from(work, orders, orders.c.order_no == work.c.subject)
    refunds = refunds.where(work.c.kind.in_([Kind.REFUND.value, RUNNING_TOTAL]))
    is_larger = (work.c.amount_minor > orders.c.amount_minor) & (work.c.amount_minor > orders.c.paid_minor)
    lines, count = (space.conn.execute(query).scalar_one() for query in (refunds, refunds.where(is_larger)))
    if count >= FEWEST_ALIKE and 2 * count > lines + payments:
        yield Refusal(
            "amounts_too_large",
            "%(count)s of %(lines)s refunds are for more than their order's amount."
            " The file may be in minor units, such as cents.",
            count=count,
            lines=lines,
        )


def _recorded_elsewhere(shards: Shards, account: str, lines: int, sample: ColumnElement[bool]) -> Iterator[Refusal]:
    """Yield a slip if most lines are money that was reported for another account, or that its statements list."""
    listing = select(func.min(statements.c.account)).join_from(
        records, statements, statements.c.id == records.c.statement_id
    )
    listing = listing.where(records.c.transaction_id == ledger.c.id, statements.c.account != account).correlate(ledger)
    other = func.coalesce(func.nullif(ledger.c.account, account), listing.scalar_subquery()).label("other")
    # Look at a sample first, so that a large file which is given rightly is not joined whole.
    sampled = ledger.c.order_no.in_(select(staged_lines.c.order_no).where(sample))
    if not shards.space.conn.scalar(select(func.count(other)).where(sampled)):
        return

    def count_in(space: Workspace, found: Select[int, str]) -> Counter[str]:
        seq, name = space.evaluated_once(found).c
        query = select(name, func.count(seq.distinct())).where(name.is_not(None)).group_by(name)
        return Counter({name: count for name, count in space.conn.execute(query)})  # noqa: C416

    paired = select(pairs.c.seq, other).join_from(pairs, ledger, ledger.c.id == pairs.c.ledger_id)
    is_alike = (ledger.c.order_no == work.c.subject) & (ledger.c.amount_minor == work.c.amount_minor)
    left_over = select(work.c.seq, func.nullif(ledger.c.account, account)).join_from(work, ledger, is_alike)
    left_over = left_over.where(ledger.c.kind == work.c.kind, work.c.kind == Kind.PAYMENT.value)
    counts = sum(shards.map(lambda shard: count_in(shard.space, paired)), count_in(shards.space, left_over))
    if (count := min(counts.total(), lines)) >= FEWEST_ALIKE and 2 * count > lines:
        yield Refusal(
            "recorded_elsewhere",
            "%(count)s of its %(lines)s payments are recorded already, for the account %(other)s."
            " The file was given for %(account)s.",
            count=count,
            lines=lines,
            other=counts.most_common(1)[0][0],
            account=account,
        )


def _of_another_account(tx: Tx, account: str, file: RunFile) -> Iterator[Refusal]:
    imported = select(statements.c.account, statements.c.format).where(statements.c.imported_at.is_not(None)).limit(1)
    same_file = imported.where(statements.c.sha256 == file.sha256, statements.c.account != account)
    for other, _, statement_id in tx.conn.execute(same_file.add_columns(statements.c.id)).all() if file.rows else ():
        yield Refusal(
            "imported_elsewhere",
            "%(file)s has been imported for the account %(other)s, and is now given for %(account)s."
            " If it was wrong the first time, withdraw statement %(statement)s first.",
            file=file.name,
            other=other,
            account=account,
            statement=statement_id,
        )
    if file.format not in _PROVIDERS:
        return
    providers = {name: name for name in named_accounts(tx)}
    providers |= {name: one.gateway for name, one in tx.settings.accounts.items() if one.gateway in _PROVIDERS}
    expected = providers.get(account)
    if expected not in _PROVIDERS and account != DEFAULT_ACCOUNT:
        earlier = imported.where(statements.c.account == account, statements.c.format.in_(_PROVIDERS))
        if not tx.conn.scalar(earlier.where(statements.c.format == file.format)):
            expected = next((row.format for row in tx.conn.execute(earlier)), None)
    if expected in _PROVIDERS and expected != file.format:
        yield Refusal(
            "wrong_provider",
            "%(file)s is a statement of %(provider)s, but the account %(account)s is at %(expected)s.",
            file=file.name,
            provider=_PROVIDERS[file.format],
            account=account,
            expected=_PROVIDERS[expected],
        )
    theirs = [name for name, provider in providers.items() if provider == file.format]
    if account == DEFAULT_ACCOUNT and theirs and account not in theirs:
        yield Refusal(
            "account_forgotten",
            "%(file)s is a statement of %(provider)s, but was given with no account. It may belong to %(other)s.",
            file=file.name,
            provider=_PROVIDERS[file.format],
            other=", ".join(theirs),
        )


def _slips_in_most_lines(space: Workspace, lines: int) -> Iterator[Refusal]:
    def is_most(count: int) -> bool:
        return count >= FEWEST_ALIKE and 2 * count > lines

    in_currency = work.c.currency == orders.c.currency
    for factor in _FACTORS:
        if is_most(count := _count(space, in_currency, _is_times(work.c.amount_minor, factor, orders.c.amount_minor))):
            yield Refusal(
                "amounts_too_large",
                _EVERY_TOO_LARGE if count == lines else _MOST_TOO_LARGE,
                factor=factor,
                count=count,
                lines=lines,
            )
        # A deposit is often a tenth of the price.
        is_too_small = orders.c.instalments.is_(None) & _is_times(orders.c.amount_minor, factor, work.c.amount_minor)
        if is_most(count := _count(space, in_currency, is_too_small)):
            yield Refusal(
                "amounts_too_small",
                "In %(count)s of %(lines)s lines the order costs %(factor)s times the amount."
                " The file may not be in minor units.",
                factor=factor,
                count=count,
                lines=lines,
            )
    currencies = _LEFT_OVER.add_columns(work.c.currency, orders.c.currency).where(~in_currency)
    found = space.conn.execute(currencies.group_by(work.c.currency, orders.c.currency)).all()
    if is_most(count := sum(row[0] for row in found)):
        _, listed, priced = max(found, key=lambda row: row[0])
        yield Refusal(
            "wrong_currency",
            "%(count)s of %(lines)s payments are in another currency than their order:"
            " %(listed)s, where the order is in %(priced)s.",
            count=count,
            lines=lines,
            listed=listed,
            priced=priced,
        )


def _is_times(larger: ColumnElement[int], factor: int, smaller: ColumnElement[int]) -> ColumnElement[bool]:
    """Return the condition `larger == factor * smaller`, written with division because the product could overflow."""
    return (smaller > 0) & (larger % factor == 0) & (larger // factor == smaller)
