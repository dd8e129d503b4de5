"""`bqflow monitor`: keeps a history of a broker's flows, and raises the alarm."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import click

from bqflow_widget.api.history import SCAN_LIMIT, history, queries_of
from bqflow_widget.api.pasted import clean_text, seconds, whole_number
from bqflow_widget.cli import sources
from bqflow_widget.cli.exit_codes import CliCommand
from bqflow_widget.cli.flows import parse_age
from bqflow_widget.cli.terminal import advice
from bqflow_widget.errors import Cancelled, HistoryError
from bqflow_widget.export.optional import require
from bqflow_widget.flow.wording import clock, count, listed, one_line, span
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.load import LARGEST_MAX_JOBS

if TYPE_CHECKING:
    from bqflow_widget.histories.alarms.alarming import Alarms
    from bqflow_widget.histories.delivery import Delivery
    from bqflow_widget.histories.metrics import Metrics
    from bqflow_widget.histories.monitor import Pass


def _listener(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:\[?([\w.:-]{0,63}?)\]?:)?([0-9]{1,5})", text.strip())
    if not match or not 0 < int(match[2]) < 2**16:
        raise click.BadParameter("write a port such as 9464, or a host and a port: 0.0.0.0:9464.")
    return match[1] or "127.0.0.1", int(match[2])


def _print_rules(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        rules = files("bqflow_widget") / "histories" / "prometheus_rules.yml"
        click.echo(rules.read_text(encoding="utf-8"), nl=False)
        context.exit()


@click.command(cls=CliCommand)
@click.argument("url", required=False)
@click.option(
    "--every", default=30.0, metavar="SECONDS", help="How often to read the broker.  [default: 30]"
)
@click.option("--once", is_flag=True, help="Read the broker once and exit, as for cron.")
@click.option(
    "--keep", metavar="AGE", callback=parse_age, help="How long to keep flows, such as 90d."
)
@click.option(
    "--data",
    multiple=True,
    metavar="PATH",
    help="Store this path of each job's data, such as customer.country. It may be repeated.",
)
@click.option("--payloads", is_flag=True, help="Store data, results and logs too.")
@click.option(
    "--notify",
    multiple=True,
    envvar="BQFLOW_NOTIFY",
    metavar="URL",
    help="An Apprise URL for alarms. Prefer BQFLOW_NOTIFY, which other users cannot see.",
)
@click.option(
    "--metrics",
    "listener",
    metavar="[HOST:]PORT",
    callback=_listener,
    help="Serve Prometheus metrics, on loopback unless a host is given.",
)
@click.option(
    "--print-rules",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_rules,
    help="Print Prometheus alert rules for those metrics, and exit.",
)
@click.option(
    "--limit", default=SCAN_LIMIT, show_default=True, help="The most jobs to read each time."
)
@sources.connection_options
def monitor(
    url: str | None,
    once: bool,
    keep: timedelta | None,
    notify: tuple[str, ...],
    listener: tuple[str, int] | None,
    **options: Any,
) -> None:
    """Record a broker's flows in a history, and send an alarm for each problem.

    It only reads from the broker. It runs until SIGTERM or Ctrl-C, and then exits with 0.
    Without --history, the history is in your data folder.
    """
    require("sqlalchemy", extra="history", needed_by="bqflow monitor")
    from bqflow_widget.histories.alarms.alarming import Alarms
    from bqflow_widget.histories.channels import Channel
    from bqflow_widget.histories.delivery import Delivery
    from bqflow_widget.histories.monitor import Monitor

    every = seconds(options["every"], "--every")
    limit = whole_number(options["limit"], "--limit", LARGEST_MAX_JOBS)
    channels = [Channel(clean_text(each, "A --notify URL")) for each in notify]
    with ExitStack() as stack:
        task = Task(cancel=stack.enter_context(_stop_on_signals()))
        broker = stack.enter_context(sources.open_broker(url, options | {"history": None}))
        paths = [path for each in options["data"] for path in each.split(",")]
        kept = history(options["history"], keep=keep, data=paths or None)
        queries, metrics = queries_of(kept), None
        queries.database.start()
        if listener:
            require("prometheus_client", extra="history", needed_by="--metrics")
            from bqflow_widget.histories.metrics import Metrics

            metrics = Metrics(queries, broker.address, *listener, every)
            stack.callback(metrics.close)
        _say(
            f"Recording {broker.address} in {kept.location}. Flows are kept for {span(kept.keep)}."
        )
        if kept.data:
            _say(f"Each job's data is kept at {listed(kept.data, 10)}.")
        watcher = Monitor(queries, broker._backend, task, payloads=options["payloads"], limit=limit)
        delivery = Delivery(queries.database, broker.address, channels)
        alarms = (
            Alarms(queries, broker._backend, task, watcher.events, delivery)
            if notify or metrics
            else None
        )
        log = _Log(alarms, delivery, metrics)
        with suppress(Cancelled):
            for result in stack.enter_context(closing(watcher.passes(every))):
                log.after(result, is_last=once)
                if once and result.error:
                    raise result.error
                if once:
                    return
        _say("Stopped.")


class _Log:
    """Acts on each pass, and prints what is new: a quiet broker gives no lines."""

    def __init__(
        self, alarms: "Alarms | None", delivery: "Delivery", metrics: "Metrics | None"
    ) -> None:
        self._alarms, self._delivery, self._metrics = alarms, delivery, metrics
        self._troubles: list[str] = []
        self._had_failed = True

    def after(self, result: "Pass", *, is_last: bool) -> None:
        troubles = [note.message for note in result.notes if note.severity != "info"]
        if result.error and not is_last:
            verb = "record" if result.overview else "read"
            failed = f"Could not {verb} the broker, and will try again. "
            troubles.append(failed + result.error.message)
        elif not result.error and (result.changed or self._had_failed):
            _say(f"{count(result.changed, 'flow')} changed.")
        troubles += self._act(result)
        for trouble in dict.fromkeys(troubles):
            if trouble not in self._troubles:
                _say(advice(trouble))
        self._troubles, self._had_failed = troubles, result.error is not None

    def _act(self, result: "Pass") -> list[str]:
        troubles = []
        if self._metrics:
            self._metrics.update(result)
            if self._metrics.count_error:
                troubles.append(str(self._metrics.count_error))
        if self._alarms:
            losses = self._alarms.after(result)
            if self._metrics:
                self._metrics.count_losses(losses)
            if self._alarms.save_error and not isinstance(result.error, HistoryError):
                troubles.append(str(self._alarms.save_error))
        report = self._delivery.deliver()
        for line in report.log:
            _say(line)
        if self._metrics:
            self._metrics.undelivered = report.undelivered
        return troubles + report.troubles


def _say(line: str) -> None:
    click.echo(f"{clock(datetime.now(UTC))}  {one_line(line, 1000)}")


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def handle(*_: object) -> None:
        # On a thread, since the handler may have interrupted a holder of the event's lock.
        threading.Thread(target=stop.set).start()

    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
