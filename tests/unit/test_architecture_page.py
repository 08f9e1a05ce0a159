"""The reviewer's list of what can harm a process is complete, and names functions that exist."""

import ast
import re
from pathlib import Path

from condor_tether.ownership.model import actions

ROOT = Path(__file__).parents[2]
NAMED = set(re.findall(r"`([a-z_]+\.(?!py`|toml`)[a-z_]+)`", (ROOT / "docs/architecture.md").read_text()))
HARMLESS = {"MakeCgroup", "RemoveCgroup"}
# What leads to harm: an act, an attempt's end, and a way into an annex.
CALLS = {act.__name__ for act in actions.Act.__subclasses__()} - HARMLESS | {"attempts.end", "end", "Claim"}


def functions():
    """Each function of the core, with what it calls."""
    return {
        f"{path.stem}.{function.name}": {
            ast.unparse(call.func).removeprefix("actions.") for call in ast.walk(function) if isinstance(call, ast.Call)
        }
        for path in (ROOT / "pylib/condor_tether/ownership").rglob("*.py")
        for function in ast.parse(path.read_text()).body
        if isinstance(function, (ast.FunctionDef, ast.AsyncFunctionDef))
    }


def test_every_function_that_can_lead_to_harm_is_listed():
    harmful = {name for name, calls in functions().items() if calls & CALLS}
    assert "annexes._kill" in harmful
    assert harmful - NAMED == set()


def test_every_function_that_is_listed_exists():
    assert NAMED - functions().keys() == set()


# What a variable of that name holds, and the one module that may write to it.
WRITERS = {"run": "runs", "attempt": "attempts", "annex": "annexes", "bounds": "confinement"}


def test_one_module_writes_each_kind_of_record():
    written = {
        (ast.unparse(target.value).rpartition(".")[2], path.stem)
        for path in (ROOT / "pylib/condor_tether").rglob("*.py")
        for target in ast.walk(ast.parse(path.read_text()))
        if isinstance(target, ast.Attribute) and isinstance(target.ctx, ast.Store) and path.stem != "store"
    }
    assert {pair for pair in written if pair[0] in WRITERS} == set(WRITERS.items())
