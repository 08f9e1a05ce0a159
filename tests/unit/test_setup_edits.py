"""Edits are made together or not at all."""

import pytest

from condor_tether.errors import TetherError
from condor_tether.install.edits import applied, edits_for


def tree(folder):
    return {p.name: (p.is_symlink(), p.stat().st_mode, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


@pytest.fixture
def edits(tmp_path):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    return edits_for(tmp_path / "link", b"new") + edits_for(tmp_path / "a/b/program", b"#!", 0o755)


def test_an_edit_keeps_the_symlink_and_the_mode(tmp_path, edits):
    with applied(edits):
        pass
    assert tree(tmp_path) == {
        "link": (True, 0o100640, b"new"),
        "real": (False, 0o100640, b"new"),
        "a": (False, 0o40755, False),
        "b": (False, 0o40755, False),
        "program": (False, 0o100755, b"#!"),
    }
    assert edits_for(tmp_path / "link", b"new") == edits_for(tmp_path / "a/b/program", b"#!", 0o755) == []


def test_an_interrupt_takes_everything_back(tmp_path, edits):
    before = tree(tmp_path)
    with pytest.raises(KeyboardInterrupt), applied(edits):
        raise KeyboardInterrupt
    assert tree(tmp_path) == before


def test_a_file_that_changed_meanwhile_is_not_overwritten(tmp_path, edits):
    edits += edits_for(tmp_path / "late", b"ours")
    (tmp_path / "late").write_bytes(b"Puppet's")
    before = tree(tmp_path)
    with pytest.raises(TetherError, match="late changed while setup ran"), applied(edits):
        pass
    assert tree(tmp_path) == before
