"""Reads a script's opening: its first statements, for as long as they only import installed
packages or set variables to fixed text.

Every worker runs the opening in the same way, so --preload=auto can run it before any worker has.
"""

from __future__ import annotations

import ast
import importlib.util
import os
from typing import NamedTuple

from ptlaunch_imports import WORKER_VARIABLES, Origin, Origins


class Import(NamedTuple):
    name: str
    # What `from name import ...` takes, which may make a lazy package import more.
    members: list[str]
    # The variables that had changed when the worker made this import. None for a deleted variable.
    variables: dict[str, str | None]
    # Those of `variables` whose values may differ in another worker or generation.
    unsteady: list[str]
    # The module's file in the worker, if a worker has imported the module.
    file: str | None = None


class Opening(NamedTuple):
    imports: list[Import]
    variables: dict[str, str | None]
    # The rest of the script sets a variable, other than those that the launcher gives each worker.
    sets_more: bool = False


def read_opening(script: str, origins: Origins) -> Opening:
    """The opening is empty unless `script` is a file of valid Python."""
    opening = Opening([], {})
    try:
        with open(script, "rb") as file:
            statements = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):
        return opening
    for index, statement in enumerate(statements):
        if not _take_statement(statement, origins, opening):
            nodes = (node for later in statements[index:] for node in ast.walk(later))
            return opening._replace(sets_more=any(map(_sets_variable, nodes)))
    return opening


def _sets_variable(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ast.Attribute(attr="environ") | ast.Name("environ"), key, ast.Store()):
            name = key
        case ast.Call(ast.Attribute(ast.Attribute(attr="environ"), "setdefault" | "update"), given):
            name = given[0] if given else node
        case _:
            return False
    return not (isinstance(name, ast.Constant) and WORKER_VARIABLES.fullmatch(str(name.value)))


def _take_statement(statement: ast.stmt, origins: Origins, opening: Opening) -> bool:
    """Returns whether the opening goes on."""
    match statement:
        case ast.Expr(ast.Constant()):
            return True
        case ast.Import(names):
            return all(_take_import(alias.name, [], origins, opening) for alias in names)
        case ast.ImportFrom(str(name), names, 0):
            return _take_import(name, [alias.name for alias in names], origins, opening)
        case ast.Assign(
            [ast.Subscript(owner, ast.Constant(str(name)))], ast.Constant(str(value))
        ) if ast.unparse(owner) == "os.environ":
            opening.variables[name] = value
            return True
        case ast.Expr(ast.Call(function, [ast.Constant(str(name)), ast.Constant(str(value))])) if (
            ast.unparse(function) == "os.environ.setdefault"
        ):
            opening.variables.setdefault(name, os.environ.get(name, value))
            return True
    return False


def _take_import(name: str, members: list[str], origins: Origins, opening: Opening) -> bool:
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    places = (
        [spec.origin] if spec.origin else [f"{f}/" for f in spec.submodule_search_locations or ()]
    )
    found = {origins.of_file(os.path.abspath(p) if os.path.exists(p) else None) for p in places}
    if found == {Origin.INSTALLED}:
        opening.imports.append(Import(name, members, dict(opening.variables), []))
    return Origin.OWN not in found
