"""How a command ends: its exit code, and its errors."""

import sys
from typing import Any

import click

from bqflow_widget.cli.terminal import advice, print_json
from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.verdict.values import Status
from bqflow_widget.flow.wording import printable

# 1 is left out: Python exits with it after a crash, which must not read as a verdict.
EXIT_CODES: dict[Status, int] = {"done": 0, "running": 3, "stuck": 4, "failed": 5, "unknown": 6}
DIFFERENT = 7
NO_MATCH = 8
AT_RISK = 9
ERROR = 2
_INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


class CliCommand(click.Command):
    """Ends with a message, and no traceback, after anything that the user can put right."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BqflowError as error:
            message = advice(error.message)
            click.echo(f"Error: {printable(message)}", err=True)
            if ctx.params.get("as_json"):
                print_json({"error": {"type": type(error).__name__, "message": message}})
            sys.exit(ERROR)
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)
