"""What each chore does, by its name in `jobs/schedule.py`."""

from closeout.language import N_

CHORE_LABELS = {
    "reconcile": N_("Run the nightly reconciliation"),
    "inbox": N_("Import the statements in the inbox"),
    "fetch_statements": N_("Fetch statements from the gateways"),
    "resume_runs": N_("Start queued or interrupted runs"),
    "follow_payouts": N_("Match payouts with the bank's credits"),
    "review_holds": N_("Open cases for holds that are due for review"),
    "lag_journeys": N_("Measure the time from due to confirmed"),
    "lag_roll_up": N_("Summarise older figures of lag"),
    "forget_backends": N_("Forget backends that no longer run"),
    "seal_audit": N_("Seal new rows of the audit log"),
    "alerts": N_("Check for alerts, and send them"),
    "takings": N_("Add up today's money"),
    "report": N_("Issue the daily report"),
    "weekly_report": N_("Issue the weekly report"),
    "monthly_report": N_("Issue the monthly report"),
    "report_revisions": N_("Revise reports whose money has changed"),
    "revise_signed": N_("List changes to signed-off periods"),
    "check_signed": N_("Check signed-off periods in full"),
    "retention": N_("Remove data that is past its retention"),
    "prune_uploads": N_("Remove old uploads"),
    "prune_tasks": N_("Remove the records of finished tasks"),
}
