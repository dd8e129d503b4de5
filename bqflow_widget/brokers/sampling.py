"""Picks jobs at random, since every nth job of a queue could be the same customer's."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")


def sample_of(items: Sequence[T], most: int) -> Sequence[T]:
    """In their order. The same items give the same sample."""
    if len(items) <= most:
        return items
    return [items[place] for place in sorted(Random(0).sample(range(len(items)), most))]
