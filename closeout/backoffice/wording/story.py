"""Audit rows as plain sentences. Those about no order are in `administration`."""

from datetime import timedelta

from closeout.backoffice.wording import administration
from closeout.backoffice.wording.evidence import detail_in_words, instant_of
from closeout.backoffice.wording.labels import ACTIONS, RESOLUTIONS, ROUTES, STATES, cause_of
from closeout.backoffice.wording.reader import Reader
from closeout.language import N_
from closeout.services.audit.search import AuditRow

# Keyed by "action:reason", or else by action. Placeholders are filled from the row's detail, and by `_places`.
_SENTENCES = {
    **administration.SENTENCES,
    "order.created": N_("The order was created."),
    "order.created:import": N_("The order was imported from a file."),
    "order.created:source": N_("The order was read from the shop's database."),
    "order.attempt_added": N_("The buyer began another attempt to pay."),
    "order.paid": N_("Paid in full, so the order was marked paid."),
    "order.shipped": N_("The order was shipped."),
    "order.shipped:pay_on_delivery": N_("The order was shipped, to be paid on delivery."),
    "order.shipped:authorised": N_("The order was shipped. Its payment is authorised, and has yet to be captured."),
    "order.authorisation_ended": N_("The authorised payment can no longer be captured, so the money is due at once."),
    "order.uncollected": N_("The time for the money ran out, with %(amount)s still unpaid."),
    "order.extended:collection": N_("The limit for the money was moved to %(due)s."),
    "order.paid:collected": N_("Paid in full, after it was shipped."),
    "order.instalment_paid": N_("An instalment of %(amount)s was paid. The next is due by %(deadline)s."),
    "order.deposit_kept": N_("The shop keeps the deposit of %(amount)s, as the order's policy says."),
    "order.deposit_kept:revised": N_("The deposit that the shop keeps went from %(was)s to %(amount)s."),
    "order.completed": N_("The buyer confirmed receipt, which completed the order."),
    "order.completed:receipt_timeout": N_("Completed, since the time to confirm receipt ran out."),
    "order.closed": N_("Closed as unpaid, %(late)s after its deadline."),
    "order.closed:unshipped": N_("Closed, since it was paid but not shipped in time."),
    "order.closed:refunded": N_("Closed, since its money had all been refunded."),
    "order.cancelled": N_("The order was cancelled."),
    "order.force_closed": N_("The order was force-closed."),
    "order.force_closed:refunded": N_("Force-closed, since statements confirm a full refund."),
    "order.force_requested": N_("A forced close was asked for. The gateway is asked first."),
    "order.force_called_off": N_("The order had been paid before its close was forced, so it stays open."),
    "order.close_refused": N_("The shop refused the close, so it was undone and the order put on hold."),
    "order.close_withdrawn": N_("The close was undone, since the shop had the order paid, shipped or extended first."),
    "order.close_repeated": N_("The reason to reopen had gone, so the shop was told again that the order is closed."),
    "order.held": N_("Put on hold. It does not time out until it is released."),
    "order.held:shop_refused": N_("Put on hold, since the shop refused %(type)s."),
    "order.held:paid_but_pending": N_("Put on hold, for a person to decide whether it is paid."),
    "order.released:case_ended": N_("Released from its hold, since the case behind it ended."),
    "order.released": N_("Released from its hold."),
    "order.extended": N_("The deadline was moved to %(deadline)s."),
    "order.extended:late_answer": N_(
        "The new deadline ran out while the shop was being asked, so the buyer has until %(due)s instead."
    ),
    "order.waited:paused": N_("The order was due, but closing was paused, so it waited."),
    "order.waited:braked": N_("The order was due, but a held run would change it, so it waited."),
    "order.waited:outage": N_("The order was due, but the API had been down, so it waited for the shop's reports."),
    "order.amended": N_("The amount was changed to %(amount)s."),
    "order.amended:gateway_extras": N_("The gateway added shipping or tax, so the amount is now %(amount)s."),
    "order.amended:gateway_discount": N_("The gateway gave a discount, so the amount is now %(amount)s."),
    "order.mirrored": N_("The shop's database showed the order as “%(after)s”, and Closeout followed it."),
    "order.mirrored:terms": N_("The order's details changed in the shop's database, and Closeout followed them."),
    "order.retried": N_("A retry was asked for."),
    "order.reopen_requested": N_("The shop was asked whether the order can be reopened."),
    "order.reopen_requested:late_payment": N_(
        "The payment came to light after the close, so the shop was asked whether it can be reopened."
    ),
    "order.reopened": N_("The order was reopened."),
    "order.reopened:late_payment": N_("The payment came to light after the close, so the order was reopened."),
    "order.reopened:shop_agreed": N_("The shop agreed, so the order was reopened."),
    "order.reopened:stock_taken": N_("Reopened on a person's word, with no answer from the shop."),
    "order.kept_closed": N_("Kept closed on a person's word, with no answer from the shop."),
    "order.reopen_refused": N_("The shop refused to reopen the order, so it stays closed."),
    "reminder.fired": N_("The shop was asked to remind the buyer, %(left)s before the deadline."),
    "reminder.dropped": N_("A reminder was not delivered, since it was out of date before the shop could take it."),
    "timer.set": N_('The timer "%(timer)s" was set for %(due)s.'),
    "timer.set:by_policy": N_('The policy set the timer "%(timer)s" for %(due)s.'),
    "timer.moved": N_('The timer "%(timer)s" was moved to %(due)s.'),
    "timer.removed": N_('The timer "%(timer)s" was removed.'),
    "timer.fired": N_('The timer "%(timer)s" fired, %(after_due)s after its time.'),
    "timer.lapsed": N_('The timer "%(timer)s" did not fire, since the order\'s state was "%(state)s".'),
    "timer.lapsed:before_closeout": N_(
        'The timer "%(timer)s" did not fire, since it ran out before Closeout took the order over.'
    ),
    "money.recorded": N_("%(movement)s of %(amount)s (%(reference)s), reported by %(route)s."),
    "money.removed": N_("%(movement)s of %(amount)s (%(reference)s) no longer counts here."),
    "money.revised": N_("%(movement)s (%(reference)s) now counts here with %(amount)s."),
    "money.allocated": N_("A person said which orders the %(amount)s (%(reference)s) belongs to."),
    "money.unlinked": N_("A person undid the link of %(amount)s (%(reference)s)."),
    "money.split": N_("A person said that the records of %(amount)s (%(reference)s) are two transfers."),
    "money.joined": N_("A person said that %(amount)s (%(reference)s) and another record are one transfer."),
    "money.entered": N_("A person entered a payment of %(amount)s (%(reference)s)."),
    "money.voided": N_("A person removed their entry of %(amount)s (%(reference)s)."),
    "debit.marked": N_("A person said that a debit of %(amount)s in statement %(statement)s is a refund."),
    "debit.unmarked": N_("A person said that a debit of %(amount)s in statement %(statement)s is no refund."),
    "order.written_off:policy": N_("The order's policy wrote off the missing %(amount)s."),
    "order.written_off:taken_back": N_("The write-off was taken back."),
    "order.held:taken_back": N_("Put on hold, since money that it was paid with has been taken back."),
    "order.reopened:taken_back": N_("Made pending again, since its money was taken back."),
    "order.written_off:person": N_("A person wrote off the shortfall of %(amount)s."),
    "order.written_off:not_needed": N_("Less needs writing off, so the write-off went from %(was)s to %(amount)s."),
    "money.claimed": N_("%(movement)s of %(amount)s (%(reference)s) was found to belong to this order."),
    "gateway.answered:unpaid": N_("The gateway (%(account)s) said that it is not paid."),
    "gateway.answered:processing": N_("The gateway (%(account)s) said that money is on its way."),
    "gateway.answered:paid": N_("The gateway (%(account)s) said that it is paid."),
    "gateway.answered:shut": N_("The gateway (%(account)s) said that it is unpaid and shut, so it cannot be paid now."),
    "gateway.answered:not_found": N_("The gateway (%(account)s) did not know the payment."),
    "gateway.answered_early": N_("Asked ahead of the deadline, the gateway (%(account)s) had no payment yet."),
    "gateway.answered_early:paid": N_("Asked ahead of the deadline, the gateway (%(account)s) said that it is paid."),
    "gateway.answered_early:shut": N_(
        "The gateway (%(account)s) said that it is unpaid and shut, so it cannot be paid now."
    ),
    "gateway.answered_early:processing": N_("The gateway (%(account)s) said that money is on its way."),
    "gateway.skipped": N_("An admin chose not to wait for the gateway's answer."),
    "gateway.failed": N_("Asking the gateway (%(account)s) failed. %(cause)s"),
    "source.reread_failed": N_("Reading the shop's row again failed. %(cause)s"),
    "source.payment_echoed": N_("The shop noted the same money as its payment %(reference)s. It counts once."),
    "delivery.failed": N_("Sending %(type)s to the shop failed. %(cause)s"),
    "delivery.refused": N_("The shop refused %(type)s."),
    "delivery.handled": N_("Sending %(type)s was marked as handled by hand."),
    "delivery.handled:stock_taken": N_("The request to reopen was answered by hand: the stock is reserved again."),
    "delivery.handled:stock_not_taken": N_("The request to reopen was answered by hand: the stock is not reserved."),
    "event.dropped": N_("Resuming after a restore dropped %(type)s. %(cause)s"),
    "case.opened": N_("A case was opened: %(case_kind)s."),
    "case.revised": N_("A case changed (%(case_kind)s): it is now for %(amount)s."),
    "case.reopened": N_("A case was reopened: %(case_kind)s."),
    "case.noted": N_("A note was added to case %(case)s."),
    "case.assigned": N_("Case %(case)s was given to %(owner)s."),
    "case.assigned:nobody": N_("Case %(case)s was left with no owner."),
    "case.acted:accept": N_("Case %(case)s (%(kind)s) was accepted as it is."),
    "case.acted:accept_lines": N_("Some lines of case %(case)s (%(kind)s) were accepted as they are."),
    "case.acted:force_close": N_("In case %(case)s (%(kind)s), it was decided to force the close."),
    "case.acted:reopen": N_("In case %(case)s (%(kind)s), it was decided to reopen the order."),
    "case.acted:release": N_("In case %(case)s (%(kind)s), it was decided to release the hold."),
    "case.acted:write_off": N_("In case %(case)s (%(kind)s), it was decided to write off the shortfall."),
    "case.acted:make_pending": N_("In case %(case)s (%(kind)s), it was decided to make the order pending again."),
    "case.acted:link": N_("In case %(case)s (%(kind)s), money was linked to order %(order_no)s."),
    "case.acted:refund": N_("In case %(case)s (%(kind)s), a refund of %(amount)s was recorded."),
    "case.acted:match": N_("In case %(case)s (%(kind)s), the payout was matched with a credit."),
    "case.acted:reopen_case": N_("The decision on case %(case)s (%(kind)s) was taken back."),
    "case.resolved": N_("A case ended (%(case_kind)s): %(resolution)s."),
}


def sentence(reader: Reader, row: AuditRow) -> str:
    """Return an audit row as a sentence, or as its action's short label if it has no sentence."""
    if row.unreadable:
        return reader.say(N_("%(action)s. This audit row is damaged."), {"action": reader.label(ACTIONS, row.action)})
    template = _SENTENCES.get(f"{row.action}:{_variant(row)}") or _SENTENCES.get(row.action)
    return reader.say(template, _places(reader, row)) if template else reader.label(ACTIONS, row.action)


def _variant(row: AuditRow) -> str | None:
    """Return the row's reason, or a finer one where its detail changes what there is to say."""
    detail = row.detail or {}
    if row.action == "case.assigned" and not detail.get("owner"):
        return "nobody"
    if row.reason == "too_many_tries" and detail.get("name") == "?":
        return "unknown_name"
    return "accept_lines" if row.reason == "accept" and "entries" in detail else row.reason


def _places(reader: Reader, row: AuditRow) -> dict[str, object]:
    detail, words = row.detail or {}, detail_in_words(reader, row)
    deadline, due = row.deadline or row.at, instant_of(detail.get("due")) or row.at
    seconds = detail.get("remind_before_seconds")
    remind_before = timedelta(seconds=seconds if isinstance(seconds, int | float) and 0 < seconds < 1e10 else 0)
    return {
        **words,
        "actor": row.actor,
        "after": reader.label(STATES, row.after),
        "after_due": reader.span(row.at - due),
        "amount": words.get("amount_minor", "–"),
        "case_kind": words.get("kind", ""),
        "cause": cause_of(reader, row.reason, detail),
        "deadline": reader.time(deadline),
        "due": reader.time(due),
        "late": reader.span(row.at - deadline),
        "left": reader.span(due - row.at + remind_before),
        "movement": words.get("kind", ""),
        "period": words.get("day") or f"{words.get('from')} – {words.get('to')}",
        "resolution": reader.label(RESOLUTIONS, row.reason),
        "route": reader.label(ROUTES, row.reason),
        "state": reader.label(STATES, row.reason),
    }
