"""Programs rely on these names and arguments. Add lines to the list; never change or drop one."""

import inspect
from pathlib import Path

import bqflow_widget as bq

PINNED = Path(__file__).with_name("public_names.txt")
MANUAL = Path(__file__).parents[2] / "docs"


def described(name, member):
    if not inspect.isfunction(member):
        return name
    signature = inspect.signature(member)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}"


def surface():
    for name in bq.__all__:
        value = getattr(bq, name)
        yield described(name, value)
        own = [each for each in getattr(value, "__mro__", ()) if "bqflow" in each.__module__]
        for base in own:
            if base is not value and base.__name__ in bq.__all__:
                yield f"{name} is a {base.__name__}"
                break
            for member in {*vars(base), *inspect.get_annotations(base)}:
                if not member.startswith(("_", "model_")):
                    yield described(f"{name}.{member}", getattr(value, member, None))


def test_the_public_surface_is_the_pinned_one():
    assert sorted(set(surface())) == PINNED.read_text().splitlines()


def test_the_manual_names_every_export():
    text = "".join(page.read_text(encoding="utf-8") for page in MANUAL.glob("*.md"))
    assert [name for name in bq.__all__ if f"`{name}" not in text] == []
