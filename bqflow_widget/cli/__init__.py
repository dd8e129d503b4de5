"""The `bqflow` command."""

import io
import sys

import click

from bqflow_widget.cli.demo import demo
from bqflow_widget.cli.doctor import doctor
from bqflow_widget.cli.find import find
from bqflow_widget.cli.flows import flows
from bqflow_widget.cli.monitor import monitor
from bqflow_widget.cli.overview import overview
from bqflow_widget.cli.saving import diff, report, save
from bqflow_widget.cli.show import show
from bqflow_widget.cli.why import wait, why


@click.group(
    "bqflow",
    commands=[overview, why, show, wait, flows, find, save, report, diff, monitor, doctor, demo],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  bqflow overview redis://localhost:6379
  bqflow why http://localhost:6790 order-1043
  bqflow flows redis://localhost:6379 --status stuck
  bqflow find redis://localhost:6379 --data order.id=1042
  bqflow report incident.json -o incident.html

\b
`overview`, `why`, `wait` and `flows` exit with 0 done, 3 running, 4 stuck, 5 failed or 6 unknown.
Every command exits with 2 after an error.""",
)
@click.version_option(package_name="bqflow-widget", prog_name="bqflow")
def main() -> None:
    """Find out why a Bunqueue or BullMQ job flow is not finished, and keep the evidence.

    Set BQFLOW_URL and BQFLOW_TOKEN to leave out the URL and the token. No command changes
    anything on your broker.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
