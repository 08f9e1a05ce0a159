"""What the package and the manual repeat from the code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from condor_tether import __version__
from condor_tether.cli.main import COMMANDS
from condor_tether.install import include, libexec, pam
from condor_tether.knobs import KNOBS

ROOT = Path(__file__).resolve().parents[2]


def generated(*arguments):
    command = [sys.executable, ROOT / "packaging/manual.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_knob_reference_is_current():
    hint = "docs/knobs.md is out of date. Run: python3 packaging/manual.py knobs >docs/knobs.md"
    assert (ROOT / "docs/knobs.md").read_text() == generated("knobs"), hint


def test_the_spec_has_the_packages_version():
    spec = (ROOT / "packaging/rpm/condor-tether.spec").read_text()
    assert re.search(r"^Version: +(\S+)", spec, re.M)[1] == __version__


def test_setup_copies_every_hook():
    sources = {path.stem for path in (ROOT / "hooks").iterdir() if path.is_file()}
    assert sources == {Path(name).stem for name in libexec.PROGRAMS}


def test_the_lines_to_ship_by_hand_are_those_that_setup_writes():
    page = (ROOT / "docs/installing.md").read_text()
    assert "\n".join(include.lines_for(libexec.PACKAGED, "enforce")) in page
    assert pam.line_for(libexec.PACKAGED) in page


def test_every_command_and_knob_has_its_man_page(tmp_path):
    generated("man", tmp_path)
    pages = {path.name: path.read_text().replace("\\-", "-") for path in tmp_path.iterdir()}
    assert set(pages) == {"condor-tether.8", "condor-tether-knobs.5", *(f"condor-tether-{c}.8" for c in COMMANDS)}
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
