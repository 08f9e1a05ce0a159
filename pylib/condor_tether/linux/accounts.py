"""User accounts. A lookup can hang on the site's directory service."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
from pathlib import Path

from ..client.channel import RUN_DIR
from ..handles import Account

KNOWN_GROUPS = Path(RUN_DIR, "groups")  # that have resolved since the node booted


def look_up(user: str | int, groups_of_interest: tuple[str, ...] = ()) -> Account:
    try:
        entry = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
    except (KeyError, ValueError):
        # The C library says the same of a user that does not exist as of a directory service that is down.
        raise OSError(f"user {user} cannot be looked up") from None
    gids = os.getgrouplist(entry.pw_name, entry.pw_gid) if groups_of_interest else []
    groups = sorted(name for name in groups_of_interest if _gid_of(name) in gids)
    return Account(entry.pw_name, entry.pw_uid, tuple(groups), groups_of_interest)


def _gid_of(group: str) -> int | None:
    """A site may list groups that this node never had. But one that it had, and that is missing now, may be back."""
    if group.isascii() and group.isdigit():
        return int(group)
    seen = KNOWN_GROUPS / os.fsencode(group).hex()
    try:
        gid = grp.getgrnam(group).gr_gid
    except KeyError:
        if seen.exists():
            raise OSError(f"group {group} cannot be looked up") from None
        return None
    with contextlib.suppress(OSError):
        KNOWN_GROUPS.mkdir(exist_ok=True)
        seen.touch()
    return gid
