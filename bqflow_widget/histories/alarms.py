"""One message when a group of flows gets stuck or fails, and one when it clears.

Messages go through an outbox in the history, so they survive a restart and two monitors send one.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sql

from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.optional import require
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.headings import heading
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.summary import FlowSummary, reworded, worst_first
from bqflow_widget.flow.wording import count, listed, one_line, printable
from bqflow_widget.histories.entries import KeptFlow, hashed
from bqflow_widget.histories.queries import Queries, id_of
from bqflow_widget.histories.schema import alarms, outbox

# If a monitor is killed while it sends, another may send the message after this long.
_LEASE = timedelta(minutes=2)
_LONGEST_VERDICT = 1500
# Chat services read these as mentions and links.
_INERT = str.maketrans({"<": "‹", ">": "›", "@": "@\u200b"})
# What became of one flow, and of several.
_FATES = {
    "done": ("finished", "finished"),
    "running": ("is running again", "are running again"),
    "stuck": ("is now stuck for another reason", "are now stuck for another reason"),
    "failed": ("failed for another reason", "failed for another reason"),
    "unknown": ("has an unknown status", "have an unknown status"),
    "replaced": ("was replaced by a replay", "were replaced by a replay"),
    "left-out": (
        "went on without its failed jobs, which were deleted",
        "went on without their failed jobs, which were deleted",
    ),
    "deleted": ("was deleted before it finished", "were deleted before they finished"),
}


class Channel:
    """Where messages go. Its URL is a credential, so only its scheme is ever shown."""

    def __init__(self, url: str) -> None:
        self._apprise = require("apprise", extra="history", needed_by="--notify").Apprise()
        if "://" not in url or not self._apprise.add([url]):
            raise InvalidInput(
                "A --notify URL is not one that Apprise knows. Write it like "
                "slack://TOKEN_A/TOKEN_B/TOKEN_C, or jsons://host/path for a webhook."
            )
        self.name = one_line(url.partition("://")[0], 20)
        # Slow on purpose: the hash is stored, and the URL may hold a short password.
        self.digest = hashlib.pbkdf2_hmac(
            "sha256", url.encode(errors="replace"), b"bqflow", 200_000
        )

    def send(self, kind: str, title: str, body: str) -> bool:
        return bool(self._apprise.notify(body, title, notify_type=kind, body_format="text"))


class Alarms:
    """Of one broker, on one channel."""

    def __init__(self, queries: Queries, address: str, channel: Channel) -> None:
        self.channel = channel
        self._queries, self._address = queries, address
        self._id = hashed(address, channel.digest)

    def update(self) -> None:
        """Puts what has begun or ended in the outbox."""
        ours = alarms.c.channel == self._id
        with self._queries.database.writing() as connection:
            unfinished = self._queries.unfinished(self._address)
            groups = _groups(unfinished)
            unjudged = {id_of(flow) for flow in unfinished if flow.status == "unknown"}
            raised = {row.reason: row for row in connection.execute(sql.select(alarms).where(ours))}
            for reason, row in raised.items():
                this, ids = (
                    ours & (alarms.c.reason == reason),
                    [*map(id_of, groups.get(reason, ()))],
                )
                if not ids and unjudged.isdisjoint(row.flows):
                    self._post(
                        connection, "success", f"Cleared: {row.title}", self._fate(row.flows)
                    )
                    connection.execute(alarms.delete().where(this))
                elif ids and not set(ids) <= set(row.flows):
                    ids += unjudged.intersection(row.flows)
                    connection.execute(alarms.update().where(this).values(flows=ids))
            for reason, flows in groups.items():
                if reason not in raised:
                    title, ids = title_of(flows), list(map(id_of, flows))
                    self._post(connection, "failure", title, self._report(flows))
                    alarm = {"channel": self._id, "reason": reason, "title": title, "flows": ids}
                    connection.execute(alarms.insert().values(alarm))

    def deliver(self) -> tuple[list[str], int]:
        """Sends in order, until one fails. Gives the titles that went, and how many are left."""
        sent: list[str] = []
        while True:
            waiting, message = self._lease_next()
            if message is None:
                return sent, 0
            # An earlier release may have written the message, or the title that it repeats.
            title, body = mask_credentials(message.title), mask_credentials(message.body)
            went = self.channel.send(message.kind, title, body)
            this = outbox.c.id == message.id
            with self._queries.database.writing() as connection:
                retry = outbox.update().where(this).values(due_at=message.due_at)
                connection.execute(outbox.delete().where(this) if went else retry)
            if not went:
                return sent, waiting
            sent.append(title)

    def _lease_next(self) -> tuple[int, Any]:
        query = sql.select(outbox).where(outbox.c.channel == self._id).order_by(outbox.c.id)
        with self._queries.database.writing() as connection:
            now, waiting = datetime.now(UTC), connection.execute(query).all()
            if not waiting or waiting[0].due_at > now:
                return len(waiting), None
            first = outbox.c.id == waiting[0].id
            connection.execute(outbox.update().where(first).values(due_at=now + _LEASE))
        return len(waiting), waiting[0]

    def _post(self, connection: sql.Connection, kind: str, title: str, body: str) -> None:
        message = {"channel": self._id, "kind": kind, "title": title, "body": body}
        connection.execute(outbox.insert().values(**message, due_at=datetime.now(UTC)))

    def _report(self, flows: Sequence[KeptFlow]) -> str:
        first = flows[0]
        snapshot = self._queries.last_seen([id_of(first)]).get(id_of(first))
        verdict = str(Analysis(snapshot).verdict) if snapshot else first.headline
        if len(verdict) > _LONGEST_VERDICT:
            verdict = verdict[:_LONGEST_VERDICT] + "…"
        roots = listed([one_line(flow.root, 80) for flow in flows], 5)
        words = f"{verdict}\n\nFlows on {self._address}: {roots}.\n\nOpen it in a notebook:"
        location = self._queries.database.location
        code = f"import bqflow_widget as bq; bq.explore(bq.history({location!r}), {first.run!r})"
        return f"{_inert(words)}\n{code}"

    def _fate(self, ids: Iterable[int]) -> str:
        fates = Counter(map(_fate_of, self._queries.flows_by_id(ids)))
        lines = [
            f"{count(number, 'flow')} {one if number == 1 else many}."
            for (one, many), number in fates.most_common()
        ]
        _, notes = self._queries.passes().get(self._address, (None, []))
        if Coverage(tuple(notes)).complete:
            lines.append(f"No flow on {self._address} has this problem now.")
        else:
            lines.append(
                f"Other flows on {self._address} may still have this problem: "
                "not every flow could be read."
            )
        return " ".join(lines)


def _fate_of(flow: KeptFlow) -> tuple[str, str]:
    if flow.cause == "replaced":
        return _FATES["replaced"]
    if flow.deleted_failures:
        return _FATES["left-out"]
    return _FATES[flow.status if flow.on_broker or flow.status == "done" else "deleted"]


def _groups(flows: Iterable[KeptFlow]) -> dict[int, list[KeptFlow]]:
    """A flow stays in its group as it goes from stuck to failed on one error."""
    alarming = (flow for flow in flows if flow.status in ("stuck", "failed"))
    return grouped(alarming, lambda flow: hashed(flow.error_group or (flow.cause, flow.detail)))


def title_of(flows: Sequence[FlowSummary]) -> str:
    worst = worst_first(reworded(flows))[0]
    reason = heading(worst.cause, worst.detail, 120)
    return _inert(f"{count(len(flows), 'flow')} {worst.status} · {reason}")


def _inert(text: str) -> str:
    return printable(text).translate(_INERT)
