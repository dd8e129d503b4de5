"""`bqflow save`, `report` and `diff`: keeping and comparing evidence."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from bqflow_widget.api.files import load
from bqflow_widget.api.flow import Flow
from bqflow_widget.cli import sources
from bqflow_widget.cli.exit_codes import DIFFERENT, CliCommand, json_option
from bqflow_widget.cli.terminal import advice, badge, plain, print_json, progress_bar, say
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.disk import as_path, shown
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.wording import count

_drop_errors_option = click.option("--drop-errors", is_flag=True, help="Redact error texts too.")


@click.command(cls=CliCommand)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="The file to write, gzipped if it ends in .gz.  [default: ROOT-TIME.json]",
)
@click.option("--redact", is_flag=True, help="Leave out data, results, logs and progress payloads.")
@click.option(
    "--keep",
    multiple=True,
    metavar="FIELD",
    help="Like --redact, but keep this field, such as user.id.",
)
@_drop_errors_option
@sources.flow_arguments
@json_option
def save(words: tuple[str, ...], output: str | None, as_json: bool, **options: Any) -> None:
    """Write a flow to a snapshot file, which opens later with no broker."""
    flow = _flow_to_keep(words, options)
    _confirm(flow, flow.save(output or _default_name(flow, ".json")), as_json)


@click.command(cls=CliCommand)
@click.option(
    "-o", "--output", metavar="FILE", help="The file to write.  [default: ROOT-TIME.html]"
)
@click.option(
    "--redact", is_flag=True, help="Leave out logs too. Data and results are always left out."
)
@click.option("--markdown", is_flag=True, help="Print Markdown instead, or write it to -o.")
@_drop_errors_option
@sources.flow_arguments
@json_option
def report(
    words: tuple[str, ...], output: str | None, markdown: bool, as_json: bool, **options: Any
) -> None:
    """Write one self-contained HTML report on a flow, to attach to a ticket."""
    _spare_snapshots(output, words)
    flow = _flow_to_keep(words, options)
    if not markdown:
        _confirm(flow, flow.to_html(output or _default_name(flow, ".html")), as_json)
    elif output or as_json:
        _confirm(flow, flow.to_markdown(output or _default_name(flow, ".md")), as_json)
    else:
        click.echo(flow.to_markdown(), nl=False)


@click.command(cls=CliCommand)
@click.argument("words", nargs=-1, metavar="[URL] BEFORE [AFTER]")
@click.option("--svg", metavar="FILE", help="Also draw the changes in this file.")
@click.option("--exit-code", is_flag=True, help="Exit with 7 if anything differs.")
@sources.flow_options
@json_option
def diff(
    words: tuple[str, ...], svg: str | None, exit_code: bool, as_json: bool, **options: Any
) -> None:
    """Show what changed in a flow, or between two runs of one pipeline.

    BEFORE and AFTER are each a snapshot file or a job id. A snapshot alone is compared with
    its flow as it is now on the broker.
    """
    _spare_snapshots(svg, words)
    before, after = _two_flows(sources.with_links_as_ids(words), options)
    difference = before.diff(after)
    if svg:
        difference.to_svg(svg)
    if as_json:
        print_json(difference.to_dict())
    else:
        say(plain(str(difference)))
    if exit_code and difference:
        sys.exit(DIFFERENT)


def _two_flows(words: list[str], options: sources.Options) -> tuple[Flow, Flow]:
    # A URL with no scheme looks like a job's key, and is known only as the first of three.
    urls = list(filter(sources.is_url, words)) or (words[:1] if len(words) == 3 else [])
    url = urls[0] if urls else None
    if url:
        words.remove(url)

    def read(word: str) -> Flow:
        return load(word) if sources.is_snapshot(word) else sources.read_live(url, word, options)

    match words:
        case [before, after] if len(urls) <= 1:
            return read(before), read(after)
        case [path] if sources.is_snapshot(path):
            earlier = load(path)
            with sources.open_broker(url, options) as broker, progress_bar() as progress:
                return earlier, broker.refresh(earlier, progress=progress)
    raise click.UsageError("Give two snapshots or job ids, or one snapshot; and at most one URL.")


def _flow_to_keep(words: Sequence[str], options: sources.Options) -> Flow:
    flow = sources.read_flow(words, options)
    keep = options.get("keep", ())
    if options["redact"] or keep or options["drop_errors"]:
        return flow.redact(keep=keep, keep_errors=not options["drop_errors"])
    return flow


def _spare_snapshots(output: str | None, words: Sequence[str]) -> None:
    """A snapshot may be the only evidence left, so a page or picture never replaces its source."""
    snapshots = filter(sources.is_snapshot, sources.cleaned(words))
    if output and os.path.realpath(as_path(output)) in map(
        os.path.realpath, map(as_path, snapshots)
    ):
        raise InvalidInput(
            f"{shown(as_path(output))} is the snapshot being read. Write to another file."
        )


def _default_name(flow: Flow, ending: str) -> str:
    root = re.sub(r"[^A-Za-z0-9]+", "-", flow.root.id).strip("-")[:60] or "flow"
    return f"{root}-{flow.captured_at:%Y%m%dT%H%M%SZ}{ending}"


def _confirm(flow: Flow, path: Path, as_json: bool) -> None:
    verdict = flow.why()
    if as_json:
        about = {"root": flow.root.key, "jobs": len(flow.jobs), "complete": flow.complete}
        print_json({"path": str(path), "status": verdict.status, **about})
        return
    say(plain(f"Wrote {shown(path)}: {count(len(flow.jobs), 'job')}."))
    say(Text("  ").join([badge(verdict.status), plain(verdict.summary)]))
    for finding in flow.findings:
        if finding.code in ("redacted", ReadGap.CAP):
            say(plain(advice(finding.message)))
