"""Programs rely on these names and arguments. Add lines to the list; never change or drop one.

`python -m tests.shipped.test_public_names` adds the lines that are new.
"""

import inspect
import re
import sys
from pathlib import Path
from typing import get_args, get_origin, get_type_hints

import bqflow_widget as bq

PINNED = Path(__file__).with_name("public_names.txt")
MANUAL = Path(__file__).parents[2] / "docs"


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("bqflow_widget")


def described(name, member):
    """A keyword-only argument has a line of its own, so that adding one changes no line."""
    if not inspect.isfunction(member):
        return [name]
    parameters = inspect.signature(member).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    others = inspect.Signature([p for p in bare if p.kind != p.KEYWORD_ONLY])
    return [f"{name}{others}", *(f"{name}(*, {p})" for p in bare if p.kind == p.KEYWORD_ONLY)]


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
    """Each public name with the class that defines it, but for those of an exported base."""
    exported = [base for base in cls.__mro__[1:] if is_ours(base) and base.__name__ in bq.__all__]
    inherited = {each for base in exported for each in base.__mro__}
    for owner in cls.__mro__:
        if is_ours(owner) and owner not in inherited:
            names = {*vars(owner), *inspect.get_annotations(owner)}
            if "__init__" in names and "__dataclass_fields__" not in names:
                names |= set(re.findall(r"self\.(\w+)(?::.+)? = ", inspect.getsource(owner)))
            yield from ((owner, n) for n in names if not n.startswith(("_", "model_")))


def surface():
    """The exports, their members, and the same of every class that those give."""
    exports = {name: getattr(bq, name) for name in bq.__all__}
    for name, value in exports.items():
        yield from described(name, value)
    classes = list(filter(is_ours, exports.values()))
    for cls in classes:
        name = cls.__name__
        if base := next((b for b in cls.__mro__[1:] if b in exports.values()), None):
            yield f"{name} is a {base.__name__}"
        if issubclass(cls, tuple):
            yield f"{name} unpacks as {', '.join(cls._fields)}"
        for owner, member in members(cls):
            yield from described(f"{name}.{member}", getattr(cls, member, None))
            given = dict.fromkeys(classes_in(type_given(owner, member)))
            classes += [each for each in given if each not in classes]


def test_the_public_surface_is_the_pinned_one():
    now, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert {"gone": pinned - now, "new": now - pinned} == {"gone": set(), "new": set()}


def test_the_manual_names_every_export():
    text = "".join(page.read_text(encoding="utf-8") for page in MANUAL.glob("*.md"))
    assert [name for name in bq.__all__ if f"`{name}" not in text] == []


if __name__ == "__main__":
    lines = {*surface(), *PINNED.read_text().splitlines()}
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
