"""What the package and the manual repeat from the code."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from condor_tether import __version__
from condor_tether.cli.main import COMMANDS
from condor_tether.install import include, libexec, pam, ssh_config
from condor_tether.knobs import KNOBS
from harness.wheels import RELEASED

ROOT = Path(__file__).resolve().parents[2]
ANSIBLE = ROOT / "packaging/ansible"


def generated(*arguments):
    command = [sys.executable, ROOT / "packaging/manual.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_knob_reference_is_current():
    hint = "docs/knobs.md is out of date. Run: python3 packaging/manual.py knobs >docs/knobs.md"
    assert (ROOT / "docs/knobs.md").read_text() == generated("knobs"), hint


def test_the_changelog_begins_with_the_release_that_follows_the_last():
    released = subprocess.check_output(
        ["git", "show", f"{RELEASED}:pylib/condor_tether/__init__.py"], cwd=ROOT, text=True
    )
    last = re.search(r'__version__ = "(.*)"', released)[1]
    coming, previous = re.findall(r"^## ([\d.]+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[:2]
    assert previous == last and __version__ in (coming, last)


def test_setup_copies_every_hook():
    build = runpy.run_path(ROOT / "packaging/programs.py")
    scripts = {path.name for path in (ROOT / "hooks").iterdir() if path.is_file() and not path.suffix}
    assert {*scripts, *build["PROGRAMS"], *build["HOOK_NAMES"]} == {*libexec.PROGRAMS}


def test_the_lines_to_ship_by_hand_are_those_that_setup_writes():
    page = (ROOT / "docs/setup.md").read_text()
    assert "\n".join(include.lines_for(libexec.PACKAGED, "enforce")) in page
    assert all(line in page for line in (pam.line_for(libexec.PACKAGED), ssh_config.ACCEPT, *ssh_config.CLIENT_LINES))


def test_every_command_and_knob_has_its_man_page(tmp_path):
    generated("man", tmp_path)
    pages = {path.name: path.read_text().replace("\\-", "-") for path in tmp_path.iterdir()}
    for_root = ("setup", "doctor", "end", "off", "on")
    commands = {"condor-tether.1", *(f"condor-tether-{name}.{8 if name in for_root else 1}" for name in COMMANDS)}
    assert set(pages) == {*commands, "condor-tether-knobs.5"}
    assert all(".SH EXIT STATUS" in pages[name] and ".SH EXAMPLES" in pages[name] for name in commands)
    cited = re.findall(r"\\fB([\w-]+)\\fR\((\d)\)", "".join(pages.values()))
    assert set(map(".".join, cited)) == set(pages)
    assert "\\fB--mode audit|enforce\\fR" in pages["condor-tether-setup.8"]
    assert [knob.name for knob in KNOBS if knob.name not in pages["condor-tether-knobs.5"]] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("doc", "doctor"), ("setup --d", "--dry-run"), ("setup --mode ''", "audit enforce"), ("doctor n1 --j", "--json")],
)
def test_completion(typed, offered):
    ask = f"""COMP_WORDS=(condor-tether {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _condor_tether condor-tether "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}" """
    assert subprocess.check_output(["bash", "-c", generated("completion") + ask], text=True) == f"{offered}\n"


def test_the_roles_variables_are_documented():
    files = ("rollout.yml", "roles/condor_tether/defaults/main.yml")
    used = {name for file in files for name in re.findall(r"condor_tether_\w+", (ANSIBLE / file).read_text())}
    assert set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/packages.md").read_text(), re.M)) == used


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.M)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)], name
