"""cosmic-ray's mutants of the rules, and a way to put one into the running program."""

import ast
import gc
import types
from dataclasses import dataclass
from pathlib import Path

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator

PACKAGE = Path(__file__).parents[2] / "pylib/condor_tether"
# When an attempt is over, whose a process is, and what is then done to it.
RULES = [
    "ownership/model/policy.py",
    *(f"ownership/lifetime/{name}.py" for name in ("runs", "attempts", "leases")),
    *(f"ownership/ending/{name}.py" for name in ("annexes", "evictions", "suspects")),
    *(
        f"ownership/attribution/{name}.py"
        for name in ("logins", "sessions", "origins", "placing", "strays", "adoption")
    ),
    "daemon/enforcer.py",
]
# Those that change a condition. Numbers are pauses and bounds.
COMPARISONS = ("Eq_NotEq", "NotEq_Eq", "Is_IsNot", "IsNot_Is", "Lt_GtE", "LtE_Gt", "Gt_LtE", "GtE_Lt")
OPERATORS = [
    *("AddNot", "ReplaceUnaryOperator_Delete_Not", "ReplaceAndWithOr", "ReplaceOrWithAnd"),
    *("ReplaceTrueWithFalse", "ReplaceFalseWithTrue"),
    *(f"ReplaceComparisonOperator_{pair}" for pair in COMPARISONS),
]


@dataclass(frozen=True)
class Mutant:
    path: Path
    function: str
    line: int
    column: int
    operator: str
    occurrence: int

    def source(self):
        return mutate_code(self.path.read_text(), get_operator(f"core/{self.operator}")(), self.occurrence)

    def name(self, source):
        """It stays the same while the line does."""
        return f"{self.path.stem}.{self.function}: {' '.join(source.splitlines()[self.line - 1].split())}"

    def apply(self, source):
        """Functions are changed in place, since tables of the core already hold them."""
        new = {(code.co_qualname, code.co_firstlineno): code for code in _codes(compile(source, self.path, "exec"))}
        for function in gc.get_objects():
            if isinstance(function, types.FunctionType) and function.__code__.co_filename == str(self.path):
                function.__code__ = new[function.__code__.co_qualname, function.__code__.co_firstlineno]


def _codes(code):
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield inner
            yield from _codes(inner)


def functions_by_line(path):
    """The outermost function around each line."""
    found = [
        it for it in ast.walk(ast.parse(path.read_text())) if isinstance(it, (ast.FunctionDef, ast.AsyncFunctionDef))
    ]
    return {line: it.name for it in reversed(found) for line in range(it.body[0].lineno, it.end_lineno + 1)}


def of(path):
    nodes, functions = list(ast_nodes(get_ast(path.read_text()))), functions_by_line(path)
    for name in OPERATORS:
        operator = get_operator(f"core/{name}")()
        places = (start for node in nodes for start, _ in operator.mutation_positions(node))
        for occurrence, (line, column) in enumerate(places):
            if line in functions:
                yield Mutant(path, functions[line], line, column, name, occurrence)
