"""How BullMQ behaves on any storage, as far as the verdict needs to know."""

from bqflow_widget.flow.snapshot import JobLoss, Rules


def rules(loses_jobs_by: JobLoss, keeps_links_to_missing: bool = False) -> Rules:
    return Rules(
        can_detach_failed=True,
        can_resume=True,
        ignores_timeout=True,
        retry_needs_children=True,
        workers_always_listed=True,
        keeps_links_to_missing=keeps_links_to_missing,
        priority_order="lowest-first",
        loses_jobs_by=loses_jobs_by,
        strands_jobs_by="reused-id",
    )
