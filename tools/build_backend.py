"""Lets `pip install` of a checkout or a git URL build the wheel. It needs a conda client, as ./dev does."""

import os
import shutil
import subprocess
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    # pip's build isolation would hide the packages of the Python that ./dev uses.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    # Bazel keeps its outputs outside the checkout, where they would outlive pip's temporary clone.
    finish = ["shutdown"] if Path("bazel-bin").exists() else ["clean", "--expunge"]
    try:
        subprocess.run(["./dev", "package"], check=True, env=env)
    finally:
        subprocess.run(["./dev", "bazel", *finish], check=False)
    (wheel,) = Path("dist/packages").glob("*.whl")
    shutil.copy(wheel, wheel_directory)
    return wheel.name
