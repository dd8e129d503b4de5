import pytest
from click.testing import CliRunner

from bqflow_widget.cli import main
from bqflow_widget.demo.bunqueue import bunqueue_demo
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401


@pytest.fixture(scope="module")
def demo():
    with bunqueue_demo() as running:
        yield running


@pytest.fixture
def bqflow(tmp_path, monkeypatch):
    """Runs the command in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BQFLOW_TCP", raising=False)

    def run(*words, **variables):
        return CliRunner().invoke(
            main, list(map(str, words)), env=variables, catch_exceptions=False
        )

    return run
