"""Tests from beside this file, run again with BullMQ 5.7 and 5.45 as producer and worker."""

# ruff: noqa: F401
import pytest

from tests.brokers.bullmq.test_actions import (
    test_data_progress_and_logs,
    test_delay_priority_and_promotion,
    test_last_child_leaving_releases_the_parent,
    test_nothing_is_removed_from_under_a_worker,
    test_removing_a_parent_removes_its_descendants,
    test_resume_is_the_remedy_for_a_paused_queue,
    test_retried_tolerated_failure_is_awaited_again,
    test_retry_needs_a_writable_connection_and_confirmation,
)
from tests.brokers.bullmq.test_cases import (
    test_active_job_whose_worker_died,
    test_backlog_counts_the_jobs_ahead,
    test_cascade_is_traced_to_its_origin,
    test_child_removed_on_completion_keeps_its_result,
    test_child_that_removes_its_dependency_is_seen_from_both_ends,
    test_delayed_and_between_attempts,
    test_evicted_child_is_missing,
    test_failed_child_with_no_policy,
    test_ignored_failure_is_tolerated,
    test_live_graph_grows_when_a_job_adds_children,
    test_paused_queue,
    test_reused_child_id_strands_the_second_parent,
)
from tests.brokers.bullmq.test_creation import test_official_workers_run_every_shape_in_order
from tests.brokers.bullmq.test_movement import (
    test_a_handler_that_never_returns_is_hung,
    test_a_stall_that_no_worker_checks_for_is_stuck,
    test_a_workers_limiter_is_named_while_another_job_is_active,
)
from tests.brokers.bullmq.test_step_jobs import (
    test_every_attempt_and_its_worker_are_kept,
    test_the_failed_child_of_a_delayed_parent_is_the_blocker,
)


@pytest.fixture
def bull(old_bull):
    return old_bull


@pytest.fixture
def redis_bull(old_bull):
    return old_bull
