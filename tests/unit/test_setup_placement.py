"""Which line overrides which, and where our include goes, in files as sites keep them."""

from pathlib import Path

import pytest

from condor_tether.errors import TetherError
from condor_tether.install import assignments, condor_config, include, placement, setting_checks, wiring
from condor_tether.install.findings import NOTE, PROBLEM
from condor_tether.knobs import KNOBS, Settings

LIBEXEC = Path("/usr/libexec/condor/tether")
RESET, APPEND = "DAEMON_LIST = MASTER", "daemon_list = $(DAEMON_LIST) STARTD"


@pytest.fixture
def configured(monkeypatch, tmp_path):
    """Write files, which HTCondor is said to read in this order. It is said to go by the last line for each knob."""
    values = {"LOCAL_CONFIG_DIR": str(tmp_path / "d")}
    (tmp_path / "d").mkdir()
    monkeypatch.setattr(placement, "ETC", tmp_path)
    monkeypatch.setattr(wiring, "value", lambda name, subsystem="": values.get(name, ""))
    monkeypatch.setattr(condor_config, "value", lambda name, subsystem="": values.get(name, ""))

    def write(files, **knobs):
        files = {"root": "", **files}
        for name, text in files.items():
            (tmp_path / name).write_text(text.replace("HERE", str(tmp_path)))
        monkeypatch.setattr(condor_config, "files", lambda: [tmp_path / name for name in files])
        places = {line.name: line.place for line in assignments.read()}
        monkeypatch.setattr(condor_config, "place", places.get)
        monkeypatch.setattr(condor_config, "line_of", lambda name: f"{name} in {places[name]}")
        values.update(knobs)

    return write


def test_lines_are_found_as_htcondor_reads_them(configured):
    outer = "# A = 0 \\\nA = 1 \\\r\n# two\n 3\nB @=end\nC = no\n@end\nif x\ninclude : HERE/inner\nendif\ne += 5"
    configured({"inner": "\nd=4", "outer": outer})
    assert [(a.name, a.text, a.file.name, a.line, a.conditional, a.top.name) for a in assignments.read()] == [
        ("A", "1 3", "outer", 4, False, "outer"),
        ("B", "C = no", "outer", 7, False, "outer"),
        ("D", "4", "inner", 2, True, "outer"),
        ("E", "$(E) 5", "outer", 11, False, "outer"),
    ]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"d/10": RESET, "d/site": APPEND, "local": APPEND}, "d/99-tether.conf"),
        ({"d/a.conf": RESET, "d/zzz.conf": APPEND}, "d/zz-tether.conf"),
        ({"d/99-z": "START = true"}, "d/zz-tether.conf"),
        ({"d/a.conf": RESET, "d/zzz.conf": RESET}, "d/zzz.conf-tether.conf"),
        ({"inner": RESET, "d/10": "include : HERE/inner"}, "d/99-tether.conf"),
        ({"inner": RESET, "d/a": "include : HERE/inner"}, "d/zz-tether.conf"),
        ({"d/a": RESET, "local": "START = true"}, "d/zz-tether.conf"),
        ({"d/a": RESET, "local": RESET, "last": APPEND}, "local"),
    ],
)
def test_the_include_goes_after_every_line_that_would_undo_it(configured, tmp_path, files, expected):
    configured(files)
    [edit] = placement.edits(LIBEXEC, "enforce")
    assert edit.path == tmp_path / expected
    assert include.without_ours(edit.after) == (edit.before or b"")


def test_a_folder_that_would_skip_our_file_gets_none(configured, tmp_path):
    configured({"d/10.config": RESET}, LOCAL_CONFIG_DIR_EXCLUDE_REGEXP=r"\.conf$")
    assert [edit.path for edit in placement.edits(LIBEXEC, None)] == [tmp_path / "d/10.config"]


@pytest.mark.parametrize(("later", "mode"), [(RESET, "enforce"), (f"{RESET}\nTETHER_MODE = audit", "")])
def test_moving_the_include_keeps_the_mode_that_is_in_effect(configured, monkeypatch, later, mode):
    monkeypatch.setattr(wiring, "included", lambda: True)
    configured({"d/99-tether.conf": include.with_ours(Path(), b"", LIBEXEC, "enforce").decode(), "d/a": later})
    new, old = placement.edits(LIBEXEC, None)
    assert (new.path.name, include.mode_in(new.after), old.after) == ("zz-tether.conf", mode, None)


def test_the_include_does_not_move_past_a_mode_to_override_it(configured):
    configured({"d/a": f"{RESET}\nTETHER_MODE = audit"})
    with pytest.raises(TetherError, match="d/a, line 2 overrides ours"):
        placement.edits(LIBEXEC, "enforce")


@pytest.mark.parametrize(
    ("knob", "texts", "value", "expected"),
    [
        ("mode", ["audit", "enforce"], "enforce", [(PROBLEM, 1, 2)]),
        ("mode", ["enforce", "audit"], "audit", [(NOTE, 1, 2)]),
        ("mode", ["Enforce", "", "enforce"], "enforce", []),
        ("mode", ["if a", "audit", "endif", "enforce"], "enforce", [(PROBLEM, 2, 4)]),
        ("mode", ["audit", "if a", "enforce", "endif"], "enforce", [(NOTE, 1, 3)]),
        ("mode", ["if a", "audit", "else", "enforce", "endif"], "enforce", []),
        ("exempt_users", ["alice", "bob", "$(KNOB) carol"], ("bob", "carol"), [(PROBLEM, 1, 2)]),
        ("exempt_users", ["$(KNOB) alice", ""], (), [(PROBLEM, 1, 2)]),
        ("exempt_users", ["alice", "bob, alice"], ("bob", "alice"), []),
        ("enforce_if", ["A", "$(KNOB) && B"], "A && B", []),
        ("enforce_if", ["A", "B"], "B", [(PROBLEM, 1, 2)]),
        ("min_uid", ["5000", "500", "10*100", "1000"], 1000, [(PROBLEM, 1, 4), (NOTE, 2, 4)]),
        ("sweep_interval", ["5", "10"], 10, [(NOTE, 1, 2)]),
    ],
)
def test_an_overridden_line_is_a_problem_if_it_would_have_spared_more(
    configured, tmp_path, knob, texts, value, expected
):
    [knob] = [each for each in KNOBS if each.attribute == knob]
    lines = [text if text.startswith(("if", "else", "endif")) else f"KNOB = {text}" for text in texts]
    configured({"f": "\n".join(lines).replace("KNOB", knob.name)}, **{knob.name: value})
    found = list(setting_checks.overridden(knob, assignments.read(), Settings(**{knob.attribute: value})))
    file = tmp_path / "f"
    assert [(finding.level, finding.text.partition(" in ")[2]) for finding in found] == [
        (level, f"{file}, line {line} is overridden by {file}, line {by}") for level, line, by in expected
    ]


@pytest.mark.parametrize(
    ("content", "reported"),
    [
        (b"# Site\rTETHER_MODE = audit\r", True),
        (b"# Site\r\nTETHER_MODE = audit\r\n", False),
        (b"# Site\rOTHER = 1\r", False),
    ],
)
def test_a_file_in_which_htcondor_cannot_see_our_knobs(tmp_path, content, reported):
    (tmp_path / "f").write_bytes(content)
    assert bool(list(setting_checks.unseen(tmp_path / "f"))) == reported
