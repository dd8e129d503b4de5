"""`bqflow doctor`: what a connection can and cannot see or do."""

import sys
from typing import Any

import click
from rich.text import Text

from bqflow_widget.cli.exit_codes import AT_RISK, ERROR, CliCommand, json_option
from bqflow_widget.cli.sources import connection_options, open_broker
from bqflow_widget.cli.terminal import advice, labelled, plain, print_json, say
from bqflow_widget.protocols.checks import Check, CheckStatus

_STYLES: dict[CheckStatus, str] = {
    "error": "bold red",
    "warning": "bold yellow",
    "limited": "blue",
    "unknown": "blue",
    "ok": "green",
}
_INDENT = 23


@click.command(cls=CliCommand)
@click.argument("url", required=False)
@connection_options
@json_option
def doctor(url: str | None, as_json: bool, **options: Any) -> None:
    """Say what this connection can see and do, and which settings lose jobs.

    Exits with 0, or 9 if there is a warning, or 2 if bqflow cannot work on this connection.
    """
    with open_broker(url, options) as broker:
        checkup = broker.doctor()
    checks = [
        check.model_copy(update={"message": advice(check.message), "advice": advice(check.advice)})
        for check in checkup
    ]
    if as_json:
        about = {"kind": broker.kind, "address": broker.address}
        print_json({"status": checkup.status, "checks": checks, "broker": about})
    else:
        say(plain(checkup.summary, "bold"), "", *[line for each in checks for line in _lines(each)])
    sys.exit(0 if checkup.ok else ERROR if checkup.status == "error" else AT_RISK)


def _lines(check: Check) -> list[Text]:
    label = Text.assemble((check.status.ljust(9), _STYLES[check.status]), check.name)
    cure = [labelled(Text(), plain(check.advice, "bold"), _INDENT)] if check.advice else []
    return [labelled(label, plain(check.message), _INDENT), *cure]
