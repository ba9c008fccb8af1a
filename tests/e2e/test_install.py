"""The README's examples, the flag reference, and the small commands."""

import re
import subprocess

import pytest

from harness import PTLAUNCH, ROOT, sh

COMMANDS = ["run", "plan", "check", "report", "status", "stacks", "drain", "stop", "coordinator"]


def test_the_reference_lists_the_parsers_flags(launch):
    helps = "".join(launch(command, "--help").expect().out for command in COMMANDS)
    parser = set(re.findall(r"^ +(?:-\w, +)?(--[a-z-]+)", helps, re.M)) - {"--version"}
    page = (ROOT / "docs/reference.md").read_text()
    rows = re.findall(r"^\| `(--[a-z-]+)[^|]*\| *(?:`(\w+)`)? *\|", page.replace(r"\|", "/"), re.M)
    assert len(parser) > 60
    assert {flag for flag, _ in rows} == parser
    for flag, variable in rows:
        assert not variable or variable.split("_", 1)[1] == flag[2:].upper().replace("-", "_")


def test_the_reference_lists_the_variables_that_the_sources_name():
    sources = [
        path
        for folder in ("agent", "launcher", "lib")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cc", ".py") and "_test" not in path.name
    ]
    named = set(
        re.findall(r'"(PTLAUNCH_[A-Z_]*[A-Z])"', "".join(path.read_text() for path in sources))
    )
    page = (ROOT / "docs/reference.md").read_text()
    assert len(named) > 10
    assert [name for name in named if f"`{name}`" not in page] == []


def test_links_in_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
            ], (page, anchor)


def test_version():
    assert (
        subprocess.check_output([PTLAUNCH, "--version"], text=True)
        == f"ptlaunch {(ROOT / 'VERSION').read_text()}"
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--hang-t", "--hang-timeout"),
        ("status --w", "--watch"),
        ("--store w", "worker"),
        ("coo", "coordinator"),
    ],
)
def test_completion(launch, words, expected):
    script = f'source <({PTLAUNCH} completion bash); COMP_WORDS=(ptlaunch {words}); COMP_CWORD={len(words.split())}; _ptlaunch; echo "${{COMPREPLY[@]}}"'
    assert launch("-c", script, program="bash").expect().out == expected + "\n"


def test_the_alias_never_replaces_a_real_torchrun(launch, tmp_path):
    for _ in range(2):
        launch("alias", "bin").expect()
    assert launch(*sh("echo ran"), program=tmp_path / "bin/torchrun").expect().out == "ran\n"
    (tmp_path / "torchrun").write_text("real")
    assert "File exists" in launch("alias", ".").expect(2).err
    assert (tmp_path / "torchrun").read_text() == "real"
