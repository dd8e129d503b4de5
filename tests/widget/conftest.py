import pytest

import bqflow_widget as bq
from tests.support.jupyter import jupyter  # noqa: F401
from tests.widget.either import either  # noqa: F401


@pytest.fixture
def explore():
    """`bq.explore`, with every explorer closed after the test."""
    made = []

    def open_explorer(*arguments, **options):
        made.append(bq.explore(*arguments, **options))
        return made[-1]

    yield open_explorer
    for explorer in made:
        explorer.close()
