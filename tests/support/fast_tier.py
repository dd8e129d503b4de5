"""The fast tier: the tests of the pure layers that start no broker, browser or other program."""

import subprocess

import pytest

PATHS = (
    "tests/flow/",
    "tests/view/",
    "tests/export/",
    "tests/api/test_links.py",
    "tests/api/test_pins.py",
    "tests/creation/test_plan.py",
    "tests/shipped/test_public_names.py",
    "tests/widget/create/test_draft.py",
    "tests/widget/test_controllers.py",
    "tests/widget/test_session.py",
)
SERVER_FIXTURES = {"bunqueue", "latest_bunqueue", "drivers", "postgres", "jupyter"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_slow = item.get_closest_marker("slow") or SERVER_FIXTURES & set(item.fixturenames)
        if item.nodeid.startswith(PATHS) and not is_slow:
            item.add_marker("fast")


def refuse_to_start(_, command, *arguments, **options):
    pytest.fail(f"A test of the fast tier started {command}. Mark it with `pytest.mark.slow`.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("fast"):
            patch.setattr(subprocess.Popen, "_execute_child", refuse_to_start)
        return (yield)


pytest_runtest_setup = pytest_runtest_call
