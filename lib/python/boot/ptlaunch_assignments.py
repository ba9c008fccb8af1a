"""Finds the lines of the user's code that can set an environment variable.

A worker shows only the lines that it has run. Another rank, or a later generation that resumes from a
checkpoint, may take another branch, so --preload=auto also reads the source.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from ptlaunch_imports import WORKER_VARIABLES

# Stands for a name that the code computes.
ANY_NAME = "a variable"
MODULE_SCOPE = "<module>"
_SETTERS = re.compile(r"(environ\.(setdefault|update)|putenv)$")
_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.For, ast.While, ast.Try, ast.Match)


class Assignment(NamedTuple):
    name: str
    line: int
    # The name of the enclosing function, or MODULE_SCOPE.
    scope: str
    # Whether one run of the scope can set the variable, and another run leave the variable alone.
    is_optional: bool


def parse(path: str, only_with: bytes = b"") -> list[ast.stmt]:
    """Returns nothing for a file that is not valid Python, or that lacks the pattern `only_with`."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Each worker will warn for itself.
            source = file.read()
            return ast.parse(source).body if re.search(only_with, source) else []
    except (OSError, SyntaxError, ValueError):
        return []


def variable_set_by(node: ast.AST) -> str | None:
    """The variables that the launcher gives each worker do not count."""
    key: ast.expr | None
    match node:
        case ast.Subscript(owner, key, ast.Store()) if ast.unparse(owner).endswith("environ"):
            pass
        case ast.Call(function, given) if _SETTERS.search(ast.unparse(function)):
            key = given[0] if given else None
        case _:
            return None
    name = str(key.value) if isinstance(key, ast.Constant) else ANY_NAME
    return None if WORKER_VARIABLES.fullmatch(name) else name


def assignments_in(path: str) -> list[Assignment]:
    def visit(node: ast.AST, scope: str, in_branch: bool) -> Iterator[Assignment]:
        if isinstance(node, ast.expr) and (name := variable_set_by(node)):
            yield Assignment(name, node.lineno, scope, in_branch or name == ANY_NAME)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            scope, in_branch = node.name, False
        for child in ast.iter_child_nodes(node):
            yield from visit(child, scope, in_branch or isinstance(node, _BRANCHES))

    statements = parse(path, only_with=rb"environ|putenv")
    try:
        return [each for statement in statements for each in visit(statement, MODULE_SCOPE, False)]
    except RecursionError:
        return [Assignment(ANY_NAME, 0, MODULE_SCOPE, is_optional=True)]
