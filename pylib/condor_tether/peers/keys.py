"""TETHER_KEY_FILE."""

from __future__ import annotations

import os
import stat

from ..errors import TetherError

SHORTEST = 32
LARGEST_FILE = 65536


def read_keys(path: str) -> tuple[bytes, ...]:
    """The first key signs, and any of them verifies, so that keys can be rotated one node at a time."""
    where = f"TETHER_KEY_FILE {path}"
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
                raise TetherError(f"{where} is not a regular file of at most {LARGEST_FILE} bytes.")
            if status.st_uid != 0 or status.st_mode & 0o077:
                raise TetherError(f"{where} is open to others than root. Run `chown root` and `chmod 600` on it.")
            lines = [line.strip() for line in file.read().removeprefix(b"\xef\xbb\xbf").splitlines()]
    except OSError as error:
        raise TetherError(f"{where} cannot be read: {error.strerror}.") from None
    keys = tuple(line for line in lines if line and not line.startswith(b"#"))
    if not keys or min(map(len, keys)) < SHORTEST:
        raise TetherError(f"{where} must hold one key a line, each of {SHORTEST} characters or more.")
    return keys
