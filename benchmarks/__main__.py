"""Runs the named benchmarks, or all, and prints a table for each. Fails if a target is missed."""

import importlib
import pkgutil
import sys

import benchmarks


def main(names: list[str]) -> int:
    found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = {n: importlib.import_module(f"benchmarks.{n}") for n in found if n != "__main__"}
    runnable = {name: module for name, module in modules.items() if hasattr(module, "measure")}
    if unknown := set(names) - set(runnable):
        print(f"No benchmark {', '.join(unknown)}. Choose from {', '.join(runnable)}.")
        return 2
    missed = False
    for name in names or runnable:
        print(f"\n`{name}`\n\n| Work | Measured | Target |\n|---|---|---|")
        for row in runnable[name].measure():
            missed |= row.met is False
            target = f"{row.target}, missed" if row.met is False else row.target
            print(f"| {row.work} | {row.figure} | {target} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
