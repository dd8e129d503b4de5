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


def pytest_ignore_collect(collection_path, config):
    """The other files import tools that the fast tier need not have."""
    if config.option.markexpr == "fast" and collection_path.is_file():
        path = collection_path.relative_to(config.rootpath).as_posix()
        return not path.startswith(PATHS) or None
    return None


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
