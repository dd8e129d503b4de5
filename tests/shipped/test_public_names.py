"""What the last release's manual shows is still there. The list changes only at a release.

`python -m tests.shipped.test_public_names` writes it from today's code and manual.
"""

import inspect
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import get_args, get_origin, get_type_hints

import bqflow_widget as bq

PINNED = Path(__file__).with_name("public_names.txt")
ROOT = Path(__file__).parents[2]


def manual():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    return "".join(
        page.read_text(encoding="utf-8") for page in pages if page.stem != "architecture"
    )


def words_of_code():
    code = re.findall(r"```.*?```|`[^`]+`", manual(), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("bqflow_widget")


def spelled(default):
    """A length of time is the same in seconds and as a `timedelta`, and so are 60 and 60.0."""
    value = default.total_seconds() if isinstance(default, timedelta) else default
    return repr(value).removesuffix(".0")


def described(path, member):
    """Yields each line with the name that it is about. A new argument changes no other line."""
    yield path, path.rpartition(".")[2]
    if inspect.isfunction(member):
        parameters = [p for p in inspect.signature(member).parameters.values() if p.name != "self"]
        for place, each in enumerate(parameters):
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                yield f"{path}({place}: {each.name})", each.name
            if each.default is not each.empty:
                yield f"{path}({each.name}={spelled(each.default)})", each.name
            elif each.kind == each.KEYWORD_ONLY:
                yield f"{path}(*, {each.name})", each.name


def classes_in(annotation):
    if is_ours(annotation):
        yield annotation
    for part in filter(None, (get_origin(annotation), *get_args(annotation))):
        yield from classes_in(part)


def type_given(owner, name):
    """The annotation of what a field holds, or of what a method or property returns."""
    if name in inspect.get_annotations(owner):
        return get_type_hints(owner)[name]
    member = vars(owner).get(name)
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    given = function.__annotations__.get("return") if inspect.isfunction(function) else None
    # A name in quotes is the class itself, or is imported only for type checkers.
    return vars(sys.modules[owner.__module__]).get(given) if isinstance(given, str) else given


def members(cls):
    """Each name without an underscore, with the class that defines it."""
    found = {}
    for owner in filter(is_ours, reversed(cls.__mro__)):
        names = {*vars(owner), *inspect.get_annotations(owner)}
        if "__init__" in names and "__dataclass_fields__" not in names:
            names |= set(re.findall(r"self\.(\w+)(?::.+)? = ", inspect.getsource(owner)))
        found |= {name: owner for name in names if not name.startswith("_")}
    return found


def surface(is_shown=lambda name: True):
    """The exports and their members. A class that is not exported goes by the way to reach it."""
    exports = {name: getattr(bq, name) for name in bq.__all__}
    lines = [line for name, value in exports.items() for line in described(name, value)]
    classes = [(name, value, [value]) for name, value in exports.items() if is_ours(value)]
    for path, cls, passed in classes:
        bases = [base for base in cls.__mro__[1:] if base in exports.values()]
        lines += [(f"{path} is a {base.__name__}", base.__name__) for base in bases]
        for name, owner in members(cls).items():
            if is_shown(name) and not any(name in members(base) for base in bases):
                lines += described(f"{path}.{name}", getattr(cls, name, None))
                given = set(classes_in(type_given(owner, name))) - {*exports.values(), *passed}
                classes += [(f"{path}.{name}", each, [*passed, each]) for each in given]
    return {line for line, name in lines if is_shown(name)}


def test_what_the_released_manual_shows_is_still_there():
    assert set(PINNED.read_text().splitlines()) - surface() == set()


def test_the_manual_names_every_export():
    text = manual()
    assert [name for name in bq.__all__ if f"`{name}" not in text] == []


def test_the_manual_still_names_what_the_released_manual_showed():
    assert set(PINNED.read_text().splitlines()) - surface(words_of_code().__contains__) == set()


if __name__ == "__main__":
    PINNED.write_text(
        "".join(f"{line}\n" for line in sorted(surface(words_of_code().__contains__)))
    )
