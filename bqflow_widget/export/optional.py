"""Packages that only an extra installs."""

from importlib import import_module
from types import ModuleType

from bqflow_widget.errors import MissingDependency


def require(package: str, *, extra: str, needed_by: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        raise MissingDependency(
            f"{needed_by} needs the package {package}, which could not be imported ({error}). "
            f"Install it with: pip install 'bqflow-widget[{extra}]'"
        ) from error
