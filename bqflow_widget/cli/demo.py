"""`bqflow demo`: a broker with sample flows, and JupyterLab on the tour."""

import shlex
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import click

from bqflow_widget.api.connect import connect
from bqflow_widget.cli.exit_codes import CliCommand
from bqflow_widget.demo import workspace
from bqflow_widget.demo.bullmq import bullmq_demo
from bqflow_widget.demo.bunqueue import bunqueue_demo
from bqflow_widget.demo.lab import Lab, jupyter_lab, lab_installed
from bqflow_widget.demo.process import LOOPBACK, Demo, free_ports

# Bunqueue deletes a blocked job an hour after its creation, and with it most of the samples.
_BUNQUEUE_RENEWAL_MINUTES = 55
_STOP_SIGNALS = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@click.command(cls=CliCommand)
@click.option("--bullmq", is_flag=True, help="Show the samples on BullMQ. Needs redis-server.")
@click.option("--postgres", is_flag=True, help="Show them on BullMQ with PostgreSQL. Needs initdb.")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to keep the notebooks.  [default: in your data folder]",
)
@click.option("--no-browser", is_flag=True, help="Print JupyterLab's link without opening it.")
@click.option("--no-lab", is_flag=True, help="Run only the broker and its workers.")
@click.option(
    "--renew",
    type=click.FloatRange(min=0),
    metavar="MINUTES",
    help=f"Restart the broker this often; 0 for never.  [default: {_BUNQUEUE_RENEWAL_MINUTES} on "
    "Bunqueue, which deletes blocked jobs after an hour]",
)
def demo(
    bullmq: bool,
    postgres: bool,
    folder: Path | None,
    no_browser: bool,
    no_lab: bool,
    renew: float | None,
) -> None:
    """Start a broker with sample flows, and open the tour in JupyterLab.

    Everything listens on 127.0.0.1 only, and Ctrl-C stops it all. The broker comes from npm;
    without npm, recordings of the samples open instead.
    """
    with _until_stopped(), ExitStack() as stack:
        if not (no_lab or lab_installed()):
            click.echo("JupyterLab is not installed. For the notebooks: pip install jupyterlab")
            no_lab = True
        folder = workspace.prepare(folder, click.echo)

        def open_lab(notebook: str, variables: Mapping[str, str]) -> Lab | None:
            click.echo(f"The notebooks are in {folder}")
            if no_lab:
                return None
            lab = jupyter_lab(folder, notebook, variables, open_browser=not no_browser)
            return stack.enter_context(lab)

        if not shutil.which("npm"):
            click.echo(
                "npm was not found, so no broker can start: opening recorded samples instead."
            )
            click.echo("For the live demo, install Node.js, which includes npm.")
            sample = shlex.quote(str(folder / "recorded/order-1043.json"))
            click.echo(f"\nTry this:\n  bqflow why {sample}\n")
            if lab := open_lab(workspace.RECORDED, {}):
                _announce(lab)
                lab.process.wait()
            return

        start = _starter(bullmq, postgres)
        broker = stack.enter_context(ExitStack())
        click.echo("Starting the broker and its sample flows. The first run fetches it from npm.")
        running = broker.enter_context(start())
        with connect(running.url) as connection:
            workspace.start_over(folder, connection.address, click.echo)
        settings = " ".join(f"{name}={value}" for name, value in running.environment.items())
        click.echo(f"\nTry this in another terminal:\n  export {settings}")
        click.echo("  bqflow flows\n  bqflow why order-1043\n")
        lab = open_lab(workspace.TOUR, running.environment)
        _announce(lab)
        if renew is None:
            renew = 0 if bullmq or postgres else _BUNQUEUE_RENEWAL_MINUTES
        while _still_open_after(renew, lab):
            broker.close()
            broker.enter_context(start())
            click.echo("The broker has restarted, with only the sample flows.")


def _starter(bullmq: bool, postgres: bool) -> Callable[[], AbstractContextManager[Demo]]:
    """Starts the broker at the same address each time."""
    if bullmq or postgres:
        # Connecting sends nothing, and says at once if the extra for BullMQ is not installed.
        connect(f"{'postgresql' if postgres else 'redis'}://{LOOPBACK}").close()
        return partial(bullmq_demo, *free_ports(1), postgres=postgres)
    return partial(bunqueue_demo, free_ports(2))


def _announce(lab: Lab | None) -> None:
    if lab:
        click.echo(f"JupyterLab: {lab.link}")
    click.echo("Ready. Press Ctrl-C to stop.")


def _still_open_after(minutes: float, lab: Lab | None) -> bool:
    # The broker goes by the wall clock, which unlike a timer runs on while a laptop sleeps.
    began = time.time()
    while lab is None or lab.process.poll() is None:
        if minutes and time.time() - began > minutes * 60:
            return True
        time.sleep(0.2)
    return False


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Any request to stop unwinds the block, and a second one cannot cut the clean-up short."""

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        # nohup ignores SIGHUP on purpose.
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    with suppress(KeyboardInterrupt):
        yield
