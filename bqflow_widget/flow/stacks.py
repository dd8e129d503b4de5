"""Reads the error out of a stack trace, as JavaScript and Python write them."""

import re
from collections.abc import Sequence
from itertools import takewhile

_JS_FRAME = re.compile(r"\s+at \S|at .*:\d+\)?$")
PYTHON_START = "Traceback (most recent call last)"


def thrown(stack: Sequence[str]) -> str:
    """The error's class and message, without the frames."""
    if stack and stack[0].startswith(PYTHON_START):
        frames = [n for n, line in enumerate(stack) if line.startswith("  ")]
        lines = stack[frames[-1] + 1 :] if frames else stack[1:]
    else:
        lines = list(takewhile(lambda line: not _JS_FRAME.match(line), stack))
    return "\n".join(lines).strip().removesuffix(":")
