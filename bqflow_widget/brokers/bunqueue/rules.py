"""How Bunqueue behaves on each storage, as far as the verdict needs to know."""

from datetime import timedelta

from bqflow_widget.flow.snapshot import Rules

ACTIVE_LIFETIME = timedelta(minutes=30)

_USUAL = Rules(
    blocked_lifetime=timedelta(hours=1),
    active_lifetime=ACTIVE_LIFETIME,
    can_resume=True,
    workers_can_park=True,
    hides_worker_limits=True,
    enforces_ttl=True,
    removal_hides_success=True,
    stall_uses_attempt=True,
    locks_failed_data=True,
    stores_types=True,
    priority_order="highest-first",
    loses_jobs_by="removal",
    strands_jobs_by="lost-completion",
)
_IN_PROCESS = _USUAL.model_copy(update={"storage_known": True})
_POSTGRES = _IN_PROCESS.model_copy(
    update={"blocked_lifetime": None, "active_lifetime": None, "can_detach_failed": True}
)


def rules_for(on_postgres: bool | None) -> Rules:
    return {None: _USUAL, False: _IN_PROCESS, True: _POSTGRES}[on_postgres]
