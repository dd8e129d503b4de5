"""A job is an immutable value."""

import copy
import pickle

import pytest
from msgspec.structs import replace

from tests.support.flows import hostile

JOB = hostile().root


def test_it_cannot_be_changed():
    with pytest.raises(AttributeError):
        JOB.state = "completed"
    assert replace(JOB, state="completed") != JOB


def test_copies_are_equal():
    assert pickle.loads(pickle.dumps(JOB)) == copy.copy(JOB) == copy.deepcopy(JOB) == JOB
