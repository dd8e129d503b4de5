"""A flow or a payload may be deeper than Python's stack, so flow/ walks them with loops."""

import ast
from pathlib import Path

from bqflow_widget import flow


def test_no_function_calls_itself_without_a_bound():
    recursive = [
        f"{path.name}: {function.name}"
        for path in Path(flow.__file__).parent.rglob("*.py")
        for function in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(function, ast.FunctionDef)
        for call in ast.walk(function)
        if isinstance(call, ast.Call)
        if ast.unparse(call.func) in (function.name, f"self.{function.name}")
    ]
    assert recursive == ["error_bodies.py: without_bodies"]  # It stops at three levels.
