"""Verifying the audit log for the console, which can take too long for a request."""

from closeout.audit.verifying import verify
from closeout.chores.tasks import Progress, Task
from closeout.store import Store

VERIFY_AUDIT = "verify_audit"


def verify_audit_task(store: Store, task: Task, progress: Progress) -> dict[str, object]:
    return verify(store, kept_head=task.params["head"], progress=progress).document()
