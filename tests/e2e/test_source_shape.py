"""Rules for the C++ source that no compiler checks."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter

from harness import ROOT

SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for folder in ("agent", "launcher", "lib", "tests", "bench")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".cc", ".h")
}


def test_no_class_is_spread_over_several_files():
    files = defaultdict(set)
    for path, text in SOURCES.items():
        if path.suffix == ".cc":
            namespace = re.search(r"^namespace ([\w:]+)", text, re.M)
            for name in re.findall(r"^(?:\w[^(=;\n]*[ *&])?([A-Z]\w*)::~?\w+\(", text, re.M):
                files[namespace and namespace[1], name].add(path)
    assert ("ptlaunch::coordinator", "CoordinatorCore") in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_no_folders_include_each_other():
    uses = defaultdict(set)
    for path, text in SOURCES.items():
        uses[str(path.parent)] |= set(re.findall(r'#include "(.*)/', text)) - {str(path.parent)}
    assert "lib/os" in uses["agent/process"]
    TopologicalSorter(uses).prepare()  # Raises CycleError, with the folders.
