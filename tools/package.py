#!/usr/bin/env python3
"""Usage: package.py TOOLCHAIN_PREFIX. Packs dist/ as a tarball and a wheel, in dist/packages/."""

import json
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

DIST = Path("dist")
VERSION = Path("VERSION").read_text().strip()
# Compiled in, so no file of dist/ leads to them.
HEADER_ONLY = {"asio", "cli11", "cpp-httplib", "nlohmann_json", "xxhash"}


def copy_licences(toolchain: Path, to: Path) -> None:
    """Those of every package that a bundled library, or a header in a binary, came from."""
    bundled = (DIST / "lib/ptlaunch").glob("*.so*")
    unclaimed = {f"lib/{path.name.replace('-ptlaunch', '')}" for path in bundled}
    to.mkdir()
    index = []
    for path in sorted((toolchain / "conda-meta").glob("*.json")):
        package = json.loads(path.read_text())
        if package["name"] not in HEADER_ONLY and unclaimed.isdisjoint(package["files"]):
            continue
        unclaimed -= set(package["files"])
        index.append(f"{package['name']} {package['version']}: {package['license']}\n")
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, to / package["name"])
        elif "GCC-exception" in package["license"]:
            shutil.copytree(toolchain / "share/licenses/gcc-libs", to / package["name"])
        else:
            sys.exit(
                f"package: {texts} is gone from conda's cache; remove {toolchain} and run again"
            )
    if unclaimed:
        sys.exit(f"package: no package accounts for {sorted(unclaimed)}")
    (to / "INDEX").write_text("".join(index))


def make_wheel(tree: Path, to: Path) -> None:
    """pip puts .data/scripts in the environment's bin/, and .data/data beside that."""
    root = tree.with_name("wheel")
    data, info = root / f"ptlaunch-{VERSION}.data", root / f"ptlaunch-{VERSION}.dist-info"
    for source, target in {
        "python/ptlaunch": root / "ptlaunch",
        "bin": data / "scripts",
        "lib": data / "data/lib",
        "include": data / "data/include",
        "third_party_licenses": info / "licenses/third_party",
    }.items():
        shutil.copytree(tree / source, target)
    shutil.copy("LICENSE", info / "licenses")
    (info / "WHEEL").write_text(
        "Wheel-Version: 1.0\nGenerator: ptlaunch\nRoot-Is-Purelib: false\n"
        f"Tag: py3-none-manylinux_2_28_{platform.machine()}\n"
    )
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: ptlaunch\nVersion: {VERSION}\n"
        "Summary: A launcher for distributed GPU jobs, in place of torchrun\n"
        "License: Apache-2.0\nRequires-Python: >=3.10\nDescription-Content-Type: text/markdown\n\n"
        + Path("README.md").read_text()
    )
    subprocess.run([sys.executable, "-m", "wheel", "pack", root, "--dest-dir", to], check=True)


def main() -> None:
    packages = DIST / "packages"
    shutil.rmtree(packages, ignore_errors=True)
    with tempfile.TemporaryDirectory() as work:
        tree = Path(work, f"ptlaunch-{VERSION}")
        shutil.copytree(DIST, tree, ignore=shutil.ignore_patterns(".stamp", "__pycache__", "tests"))
        copy_licences(Path(sys.argv[1]), tree / "third_party_licenses")
        packages.mkdir()
        with tarfile.open(
            packages / f"{tree.name}-linux-{platform.machine()}.tar.gz", "w:gz", compresslevel=6
        ) as tar:
            tar.add(
                tree,
                tree.name,
                filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False),
            )
        make_wheel(tree, packages)


if __name__ == "__main__":
    main()
