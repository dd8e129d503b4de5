"""Carries out the remedies of a round's verdicts, and has the broker say whether they worked."""

from typing import TYPE_CHECKING, NamedTuple

import bqflow_widget as bq
from benchmarks.trials.flows import Flow, Job
from benchmarks.trials.judge import (
    BLOCKED,
    GONE,
    TRUE_OF,
    Reading,
    States,
    has_finished,
    job_id,
    judge,
    queues_of,
    true_of,
)
from benchmarks.trials.results import AT_END
from benchmarks.trials.setups import Queue

if TYPE_CHECKING:
    from benchmarks.trials.rounds import Round

_MOST_WAVES = 20
_NO_SAFE_REMEDY = {"missing", "stranded"}
_BAD_WORKERS = set().union(*TRUE_OF.values()) - {Queue.PAUSED, Queue.OVERTAKEN}
_FIRST_RETRY = "retry (first of two)"


class Step(NamedTuple):
    reading: Reading
    name: str
    """The action, or the cause whose remedy is in words."""
    jobs: list[Job]


class Repair:
    def __init__(self, round: "Round") -> None:
        self.round, self.workers, self.results = round, round.workers, round.results
        self.mended: set[Queue] = set()

    def run(self, readings: list[Reading]) -> None:
        """Carries out every remedy that is ready, lets the flows run, and asks again."""
        self.workers.ask("hurry")
        refusing = self.round.plan.setup.refuses_writes
        for wave in range(_MOST_WAVES):
            readings = [reading for reading in readings if reading.verdict]
            if refusing and wave == 0:
                steps = self._mend_server(readings)
            else:
                steps = [
                    step for own in self.round.readers.map(self._act, readings) for step in own
                ]
                steps += [step for reading in readings for step in self._mend_queues(reading)]
            if not steps:
                break
            self.round.rest()
            states = self.round.states(reading.flow for reading in readings)
            for step in steps:
                now = states[step.reading.flow]
                cleared = all(self._has_moved(job, step, now) for job in step.jobs)
                self.results.remedy(step.reading, now, step.name, cleared)
            missed = {miss.seed for miss in self.results.misses}
            readings = [reading for reading in readings if reading.flow.seed not in missed]
            readings = self._read_again(readings, states, {step.reading.flow for step in steps})
        diary = self.round.diary()
        for reading in readings:
            if _is_beyond_repair(reading):
                self.results.beyond_repair += 1
            elif reading.status == "running":
                self.results.add(
                    AT_END, reading, reading.states, *judge(reading, reading.states, diary)
                )
            else:
                self.results.miss(reading, "it is unfinished, and no remedy is left")

    def _act(self, reading: Reading) -> list[Step]:
        """The remedies that are a method of one job. Some flows take the alternative."""
        chosen: dict[str, bq.Remedy] = {}
        for blocker in _lasting(reading):
            offered = [r for r in blocker.remedies if r.action not in (None, "resume_queue")]
            alternatives = [r for r in offered if r.alternative and reading.flow.seed % 3 == 0]
            usual = [r for r in offered if _is_due(r, reading) and not r.alternative]
            chosen = {remedy.key: remedy for remedy in alternatives[:1] or usual} | chosen
        # A failed parent's retry may have to wait for a child, and a trial cannot wait for hours.
        if not chosen and reading.status == "failed":
            chosen = {
                remedy.key: remedy
                for blocker in reading.verdict.blockers
                for remedy in blocker.remedies
                if remedy.action == "promote"
            }
        steps = []
        for key, remedy in chosen.items():
            action = remedy.action
            confirm = {} if action in ("promote", "change_priority") else {"confirm": True}
            method = getattr(self.round.broker(writable=True).job(key), action)
            try:
                method(**remedy.arguments, **confirm)
            except bq.ActionRefused as refusal:
                self.results.refused(reading, action, str(refusal))
            else:
                name = _FIRST_RETRY if _needs_two_retries(reading, key) else action
                steps.append(Step(reading, name, [reading.flow.jobs[job_id(key)]]))
        return steps

    def _mend_server(self, readings: list[Reading]) -> list[Step]:
        """First of all, since no other remedy can be written until then."""
        self.round.set_server_fault(False)
        return [
            Step(reading, "server", [reading.flow.jobs[job_id(key)] for key in blocker.keys])
            for reading in readings
            for blocker in _lasting(reading)
            if blocker.cause == "server"
        ]

    def _mend_queues(self, reading: Reading) -> list[Step]:
        """Resumes a queue, or starts or restarts its worker: once, for all the flows in it."""
        steps = []
        for blocker in _lasting(reading):
            if blocker.cause not in TRUE_OF or blocker.cause == "starved":
                continue
            at_fault = true_of(blocker.cause, self.round.unlisted)
            for queue in queues_of(blocker, reading.flow) & at_fault - self.mended:
                self.mended.add(queue)
                if resume := [r.key for r in blocker.remedies if r.action == "resume_queue"]:
                    self.round.broker(writable=True).job(resume[0]).resume_queue()
                elif blocker.cause == "paused":
                    self.workers.ask("resume", queue)
                else:
                    self._restart_worker(queue)
            jobs = [reading.flow.jobs[job_id(key)] for key in blocker.keys]
            steps.append(Step(reading, blocker.cause, jobs))
        for blocker in reading.verdict.blockers:
            # Told to check the workers, a person finds them at fault.
            if blocker.cause == "unknown" and blocker.detail in _BAD_WORKERS:
                if Queue(blocker.detail) not in self.mended:
                    self.mended.add(Queue(blocker.detail))
                    self._restart_worker(Queue(blocker.detail))
                jobs = [reading.flow.jobs[job_id(key)] for key in blocker.keys]
                steps.append(Step(reading, "unknown", jobs))
        return steps

    def _restart_worker(self, queue: Queue) -> None:
        self.workers.ask("stop", queue)
        self.workers.ask("work", queue, {"concurrency": 1000})

    def _has_moved(self, job: Job, step: Step, now: States) -> bool:
        before = step.reading.states[job.id]
        if step.name == "remove_child_dependency":
            return not self.workers.ask("hasParent", job.queue, job.id)
        if now[job.id] != before:
            return True
        if step.name == _FIRST_RETRY:
            return not self.workers.ask("isMarkedToFail", job.queue, job.id)
        if before == BLOCKED:
            return not self.workers.ask("counts", job.queue)["paused"]
        return before != "failed" and self.workers.ask("isPolling", job.id)

    def _read_again(
        self, readings: list[Reading], states: dict[Flow, States], helped: set[Flow]
    ) -> list[Reading]:
        def again(reading: Reading) -> Reading:
            now = states[reading.flow]
            if now == reading.states and reading.flow not in helped:
                return reading
            return self.round.read(reading.flow, now)

        unfinished = [r for r in readings if not has_finished(r.flow, states[r.flow])]
        self.results.repaired += len(readings) - len(unfinished)
        return list(self.round.readers.map(again, unfinished))


def _lasting(reading: Reading) -> list[bq.Blocker]:
    return [blocker for blocker in reading.verdict.blockers if blocker.needs_person]


def _needs_two_retries(reading: Reading, key: str) -> bool:
    """The verdict says that the first only clears a mark."""
    return any(
        [(remedy.key, remedy.action) for remedy in blocker.remedies].count((key, "retry")) == 2
        for blocker in _lasting(reading)
    )


def _is_beyond_repair(reading: Reading) -> bool:
    """The verdict says that nothing mends this flow in place."""
    return any(
        blocker.cause in _NO_SAFE_REMEDY
        or any(remedy.replay and not remedy.alternative for remedy in blocker.remedies)
        for blocker in (_lasting(reading) if reading.verdict else ())
    )


def _is_due(remedy: bq.Remedy, reading: Reading) -> bool:
    """The retry of a job that gave up waits for its cause to be fixed, which it has been."""
    job, states = reading.flow.jobs[job_id(remedy.key)], reading.states
    gave_up = job.script.get("givesUp") and states[job.id] == "failed"
    failed = [needed for needed in job.needs if states[needed.id] == "failed"]
    let_go = [needed for needed in failed if needed.is_tolerated]
    # There, a parent that one child has released tolerates the failure of the others too.
    released = any("continueParentOnFailure" in needed.options for needed in failed)
    if released and reading.flow.broker == "bunqueue":
        let_go = [needed for needed in failed if "failParentOnFailure" not in needed.options]
    awaited = [n for n in job.needs if states[n.id] not in ("completed", GONE) and n not in let_go]
    return remedy.ready or bool(gave_up and not awaited)
