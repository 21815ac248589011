"""Every chore, and every kind of task. To add one, add a line; a chore also needs its words in `wording/chores.py`.

The quoted names are stored in the database and in queued jobs, so they stay when a function is moved or renamed.
"""

from datetime import timedelta

from closeout.backoffice.casework.bulk import decide_matching
from closeout.backoffice.failed_closes import run_remedy_task
from closeout.backoffice.money.takings import store_takings
from closeout.backoffice.reports.issuing import (
    issue_daily,
    issue_monthly,
    issue_weekly,
    make_report_task,
    revise_issued,
)
from closeout.backoffice.reports.signing import check_signed, revise_signed, sign_off_task
from closeout.backoffice.uploads import prune_uploads, read_task, run_task
from closeout.operations.incidents import watch_and_send
from closeout.operations.retention import prune
from closeout.orders.actions import review_holds
from closeout.reconcile import queue, withdrawals
from closeout.reconcile.arrivals import fetch_statements, import_inbox, run_nightly
from closeout.reconcile.payouts.arrival import follow_between_runs
from closeout.services.audit.seals import seal, verify_audit_task
from closeout.services.chores import Chore, CronChore, IntervalChore
from closeout.services.tasks import TaskFunction, prune_tasks
from closeout.settings.sections import cron_of
from closeout.timers.arming import forget_unseen_backends
from closeout.timers.end_to_end import record_end_to_end_lags
from closeout.timers.lag import roll_up

CHORES: tuple[Chore, ...] = (
    CronChore("reconcile", run_nightly, lambda settings: settings.reconcile.cron),
    IntervalChore("inbox", import_inbox, lambda settings: settings.reconcile.inbox_every),
    IntervalChore("fetch_statements", fetch_statements, timedelta(minutes=5)),
    IntervalChore("resume_runs", queue.run_queued, timedelta(seconds=30)),
    IntervalChore("follow_payouts", follow_between_runs, timedelta(minutes=10)),
    IntervalChore("review_holds", review_holds, timedelta(minutes=5)),
    IntervalChore("lag_journeys", record_end_to_end_lags, timedelta(seconds=30)),
    IntervalChore("lag_roll_up", roll_up, timedelta(hours=1)),
    IntervalChore("forget_backends", forget_unseen_backends, timedelta(minutes=10)),
    IntervalChore("seal_audit", seal, timedelta(seconds=15)),
    IntervalChore("alerts", watch_and_send, timedelta(minutes=1)),
    IntervalChore("takings", store_takings, timedelta(seconds=30)),
    CronChore("report", issue_daily, lambda settings: cron_of(settings.reports.schedule)),
    CronChore("weekly_report", issue_weekly, lambda settings: cron_of(settings.reports.weekly_schedule)),
    CronChore("monthly_report", issue_monthly, lambda settings: cron_of(settings.reports.monthly_schedule)),
    IntervalChore("report_revisions", revise_issued, timedelta(minutes=1)),
    IntervalChore("revise_signed", revise_signed, timedelta(minutes=1)),
    IntervalChore("check_signed", check_signed, timedelta(days=1)),
    IntervalChore("retention", prune, timedelta(hours=1)),
    IntervalChore("prune_uploads", prune_uploads, timedelta(hours=1)),
    IntervalChore("prune_tasks", prune_tasks, timedelta(days=1)),
)

TASKS: dict[str, TaskFunction] = {
    "decide_cases": decide_matching,
    "failed_closes": run_remedy_task,
    "make_report": make_report_task,
    "sign_off": sign_off_task,
    "verify_audit": verify_audit_task,
    "reconcile": queue.do_task,
    "read_upload": read_task,
    "preview_withdrawal": withdrawals.do_preview_task,
    "withdraw": withdrawals.do_task,
    "run_upload": run_task,
}
