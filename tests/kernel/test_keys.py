"""TETHER_KEY_FILE, whose owner has to be root."""

import os

import pytest

from condor_tether.errors import TetherError
from condor_tether.peers.wire import read_keys

KEY = b"k" * 32


def key_file(folder, content, mode=0o600, owner=0):
    path = folder / "key"
    path.write_bytes(content)
    path.chmod(mode)
    os.chown(path, owner, 0)
    return str(path)


def test_keys_keep_their_order_however_the_file_was_saved(tmp_path):
    content = b"\xef\xbb\xbf# the first signs\r\n" + KEY + b" \r\n\r\n" + KEY.upper()
    assert read_keys(key_file(tmp_path, content)) == (KEY, KEY.upper())


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (KEY, {"mode": 0o640}, "open to others"),
        (KEY, {"owner": 2001}, "open to others"),
        (b"", {}, "one key a line"),
        (KEY + b"\nshort", {}, "32 characters or more"),
        (KEY * 4000, {}, "at most 65536 bytes"),
    ],
    ids=["readable", "a user's", "empty", "short", "huge"],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, options, cause):
    with pytest.raises(TetherError, match=cause):
        read_keys(key_file(tmp_path, content, **options))


def test_a_missing_file_or_a_pipe_is_refused_without_waiting(tmp_path):
    with pytest.raises(TetherError, match="No such file"):
        read_keys(str(tmp_path / "key"))
    os.mkfifo(tmp_path / "key", 0o600)
    with pytest.raises(TetherError, match="not a regular file"):
        read_keys(str(tmp_path / "key"))
