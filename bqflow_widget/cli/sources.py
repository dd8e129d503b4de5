"""From a command's arguments to a broker or a flow."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.connect import connect
from bqflow_widget.api.files import load
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.history import History, history, looking_for
from bqflow_widget.api.links import linked_job
from bqflow_widget.api.pasted import clean_text
from bqflow_widget.api.reading import with_history
from bqflow_widget.cli.terminal import progress_bar
from bqflow_widget.errors import InvalidInput, JobNotFound, MissingDependency
from bqflow_widget.flow.wording import printable
from bqflow_widget.reading.load import MAX_JOBS

Options = Mapping[str, Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_CONNECTION_OPTIONS: dict[str, dict[str, Any]] = {
    "tcp": {
        "metavar": "[HOST:]PORT",
        "help": "Bunqueue's TCP port. Reads faster, and shows rate and concurrency limits.",
    },
    "token": {"help": "Bunqueue's token. Prefer BQFLOW_TOKEN, which other users cannot see."},
    "storage": {"metavar": "KIND", "help": "Bunqueue's storage: memory, sqlite or postgres."},
    "prefix": {"help": "BullMQ's key prefix.  [default: bull]"},
    "schema": {"help": "BullMQ's schema on PostgreSQL.  [default: bullmq]"},
    "ca": {"metavar": "FILE", "help": "The certificate of a private authority, for TLS."},
    "cert": {"metavar": "FILE", "help": "A client certificate, for TLS."},
    "key": {
        "metavar": "FILE",
        "help": "The client certificate's key. Put its password in BQFLOW_KEY_PASSWORD.",
    },
    "tcp_tls": {
        "metavar": "yes|no",
        "type": bool,
        "help": "Whether the TCP port uses TLS.  [default: as the URL does]",
    },
    "timeout": {
        "metavar": "SECONDS",
        "type": float,
        "help": "How long to wait for each reply.  [default: 10]",
    },
    "patience": {
        "metavar": "SECONDS",
        "type": float,
        "help": "A flow with no progress for this long counts as stuck.  [default: 60]",
    },
    "history": {
        "metavar": "FILE|URL",
        "envvar": "BQFLOW_HISTORY",
        "help": "A history of flows: a SQLite file, or a postgresql:// URL. Also BQFLOW_HISTORY.",
    },
}


queue_option = click.option("--queue", help="The job's queue, if several queues have that id.")


def connection_options(command: _Function) -> _Function:
    for name, settings in reversed(_CONNECTION_OPTIONS.items()):
        command = click.option(f"--{name.replace('_', '-')}", **settings)(command)
    return command


def flow_options(command: _Function) -> _Function:
    most = click.option(
        "--max-jobs", default=MAX_JOBS, show_default=True, help="Read no more jobs than this."
    )
    return queue_option(most(connection_options(command)))


def flow_arguments(command: _Function) -> _Function:
    words = click.argument("words", nargs=-1, metavar="[URL] JOB_ID | SNAPSHOT")
    return words(flow_options(command))


def is_snapshot(word: str) -> bool:
    """A missing file with a snapshot's ending counts, so that the error is about the file."""
    is_file = os.path.isfile(word)  # noqa: PTH113 (Path.is_file raises for a very long name)
    return is_file or word.lower().endswith((".json", ".gz"))


def is_url(word: str) -> bool:
    return "://" in word


def cleaned(words: Sequence[str]) -> list[str]:
    return [word if is_snapshot(word) else clean_text(word, "An argument") for word in words]


def with_links_as_ids(words: Sequence[str]) -> list[str]:
    """A link names a job only: its host is a dashboard's, and must not be sent the token."""
    return [word if is_snapshot(word) else linked_job(word) or word for word in cleaned(words)]


def open_broker(url: str | None, options: Options) -> Broker:
    given = {name: options[name] for name in _CONNECTION_OPTIONS if options[name] is not None}
    if url is None and not os.environ.get("BQFLOW_URL"):
        raise InvalidInput(
            "No broker was named. Give its URL first, such as http://localhost:6790 or "
            "redis://localhost:6379, or set BQFLOW_URL."
        )
    location = given.pop("history", None)
    broker: Broker = connect(url, **given)
    try:
        return with_history(broker, location)
    except (InvalidInput, MissingDependency) as error:  # It may be a variable set long ago.
        click.echo(f"Going on without the history. {printable(str(error))}", err=True)
        return broker


def read_flow(words: Sequence[str], options: Options, *, payloads: bool = True) -> Flow:
    match with_links_as_ids(words):
        case [path] if is_snapshot(path):
            return load(path)
        case [job_id] if not is_url(job_id):
            return read_live(None, job_id, options, payloads=payloads)
        case [url, job_id] if not is_snapshot(url) and not is_url(job_id):
            return read_live(url, job_id, options, payloads=payloads)
        case [_]:
            raise click.UsageError("Give a job id after the URL. `bqflow flows URL` lists some.")
    raise click.UsageError("Give the broker's URL and a job id, or one snapshot file.")


def read_live(url: str | None, job_id: str, options: Options, *, payloads: bool = True) -> Flow:
    """From the history, if there is one, and no broker or no such job on it."""
    queue = options["queue"]
    if kept := history_alone(url, options):
        return kept.flow(job_id, queue=queue)
    with open_broker(url, options) as broker, progress_bar() as progress:
        try:
            return broker.flow(
                job_id, queue, options["max_jobs"], payloads=payloads, progress=progress
            )
        except JobNotFound as missing:
            if broker.history:
                with looking_for(missing):
                    flow = broker.history.flow(job_id, queue=queue, broker=broker)
                    click.echo("The broker has no such job, so this is from the history.", err=True)
                    return flow
            raise


def history_alone(url: str | None, options: Options) -> History | None:
    has_broker = url or os.environ.get("BQFLOW_URL")
    return history(options["history"]) if options["history"] and not has_broker else None
