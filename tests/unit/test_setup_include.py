"""Our lines in HTCondor's configuration, in files as administrators keep them."""

from pathlib import Path

import pytest

from condor_tether.errors import TetherError
from condor_tether.install.include import BEGIN, INCLUDE, includes_ours, with_ours, without_ours

LIBEXEC = Path("/usr/libexec/condor/tether")
BLOCK = f"{BEGIN}\nTETHER_MODE = enforce\nTETHER_LIBEXEC = {LIBEXEC}\n{INCLUDE}\n".encode()


def edited(content, mode="enforce"):
    return with_ours(Path("99-tether.conf"), content, LIBEXEC, mode)


@pytest.mark.parametrize(
    "theirs",
    [b"", b"A = 1\n", b"A = 1", b"\n", b"TETHER_MODE = audit\r\n", b"# caf\xe9\n", f"# {INCLUDE}\n".encode()],
)
def test_our_lines_go_last_and_come_out_to_the_byte(theirs):
    after = edited(theirs)
    assert after.startswith(theirs)
    assert after.endswith(BLOCK) or after.endswith(b"\n" + BLOCK[:-1])
    assert edited(after) == edited(after, None) == after
    assert without_ours(after) == without_ours(edited(after, "audit")) == theirs


def test_no_mode_is_written_unless_one_is_chosen():
    assert b"TETHER_MODE" not in edited(b"", None)


def test_lines_added_later_stay_on_their_side_of_the_include():
    content = b"A = 1\n" + BLOCK.replace(b"include if", b"B = 2\ninclude if") + b"TETHER_MODE = x\n"
    assert edited(content) == content
    assert edited(content, "audit") == b"A = 1\nB = 2\n" + BLOCK.replace(b"enforce", b"audit") + b"TETHER_MODE = x\n"
    assert without_ours(content) == b"A = 1\nB = 2\nTETHER_MODE = x\n"


def test_our_lines_are_known_after_an_editor_changed_the_line_ends():
    content = BLOCK.replace(b"\n", b" \r\n")
    assert (edited(content, None), without_ours(content)) == (content, b"")


@pytest.mark.parametrize(
    "line",
    [
        INCLUDE,
        f"\tINCLUDE:{LIBEXEC}/tether.conf \r",
        "@include : /usr/local/libexec/condor-tether/tether.conf",
        "include  ifexist  :  $(LIBEXEC)/tether/tether.conf",
    ],
)
def test_of_lines_shipped_by_hand_only_the_include_is_ours(line):
    content = f"TETHER_MODE = enforce\n{line}\n".encode()
    assert includes_ours(content)
    assert without_ours(content) == b"TETHER_MODE = enforce\n"


def test_a_sites_own_file_of_that_name_is_not_ours():
    assert not includes_ours(b"include : /etc/condor/site/tether.conf\n")


@pytest.mark.parametrize(("content", "reason"), [(b"A = 1 \\\n", "continued"), ("A = 1".encode("utf-16"), "NUL")])
def test_refusal(content, reason):
    with pytest.raises(TetherError, match=reason):
        edited(content)
