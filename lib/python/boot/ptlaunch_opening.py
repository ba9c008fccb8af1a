"""Reads a script's opening: its first statements, for as long as they only import installed
packages or set variables to fixed text.

Every worker runs the opening in the same way, so --preload=auto can run it before any worker has.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import re
from typing import NamedTuple

from ptlaunch_assignments import parse, variable_set_by
from ptlaunch_imports import Origin, Origins

_OTHER_CHANGES = re.compile(r"(load_dotenv|sys\.path\.insert)$")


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
    # The rest of the script changes a variable or sys.path, or imports one of the user's modules, which might.
    sets_more: bool = False


def read_opening(script: str, origins: Origins) -> Opening:
    """The opening is empty unless `script` is a file of valid Python."""
    opening = Opening([], {})
    statements = parse(script)
    for index, statement in enumerate(statements):
        if not _take_statement(statement, origins, opening):
            return opening._replace(sets_more=_may_set_variables(statements[index:], origins))
    return opening


def may_set_variables(file: str, origins: Origins) -> bool:
    """For one of the user's modules."""
    return _may_set_variables(parse(file), origins)


def _may_set_variables(statements: list[ast.stmt], origins: Origins) -> bool:
    def is_suspect(node: ast.AST) -> bool:
        match node:
            case ast.Import(names):
                return any(Origin.OWN in _origins_of(alias.name, origins) for alias in names)
            case ast.ImportFrom(name, _, level):
                return level > 0 or Origin.OWN in _origins_of(name or "", origins)
            case ast.Call(function) if _OTHER_CHANGES.search(ast.unparse(function)):
                return True
        return variable_set_by(node) is not None

    return any(is_suspect(node) for statement in statements for node in ast.walk(statement))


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
    found = _origins_of(name, origins)
    if found == {Origin.INSTALLED}:
        opening.imports.append(Import(name, members, dict(opening.variables), []))
    return Origin.OWN not in found


def _origins_of(name: str, origins: Origins) -> set[Origin]:
    """A module that cannot be found counts as the user's, since the script may extend sys.path."""
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return {Origin.OWN}
    places = (
        [spec.origin] if spec.origin else [f"{f}/" for f in spec.submodule_search_locations or ()]
    )
    return {origins.of_file(os.path.abspath(p) if os.path.exists(p) else None) for p in places}
