"""Runs a ColossalAI config, and prints its `parallel` setting or its error as JSON.

This is built into ptlaunch and runs under the user's Python, so it keeps to old syntax.
"""

from __future__ import annotations

import ast
import json
import os
import runpy
import sys
import traceback


def line_of_setting(path: str) -> int:
    with open(path, "rb") as file:
        tree = ast.parse(file.read())
    lines = [1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == "parallel" and isinstance(node.ctx, ast.Store):
            lines.append(node.lineno)
        elif isinstance(node, ast.keyword) and node.arg == "parallel":
            lines.append(node.value.lineno)
    return max(lines)


def evaluate(path: str) -> dict[str, object]:
    try:
        names = runpy.run_path(path)
        holder = names if "parallel" in names else names.get("CONFIG")
        parallel = holder.get("parallel") if isinstance(holder, dict) else None
        # A value that JSON cannot hold must fail here, where it is reported.
        parallel = json.loads(json.dumps(parallel, default=str))
        return {"line": line_of_setting(path), "parallel": parallel}
    except SyntaxError as error:
        return {"line": error.lineno or 1, "error": f"{type(error).__name__}: {error.msg}"}
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path] or [1]
        return {"line": lines[-1], "error": f"{type(error).__name__}: {error}"}


def main() -> None:
    path = sys.argv.pop()
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    with open(os.dup(1), "w", encoding="utf-8", errors="replace") as answer:
        os.dup2(2, 1)  # What the config prints must not mix with the answer.
        json.dump(evaluate(path), answer, ensure_ascii=False)


main()
