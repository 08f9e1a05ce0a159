"""User accounts. A lookup can hang on the site's directory service."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd

from ..handles import Account


def look_up(user: str | int, groups_of_interest: tuple[str, ...] = ()) -> Account:
    try:
        entry = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
    except (KeyError, ValueError):
        # The C library says the same of a user that does not exist as of a directory service that is down.
        raise OSError(f"user {user} cannot be looked up") from None
    gids = os.getgrouplist(entry.pw_name, entry.pw_gid) if groups_of_interest else []
    groups = set()
    for name in groups_of_interest:
        with contextlib.suppress(KeyError):
            if grp.getgrnam(name).gr_gid in gids:
                groups.add(name)
    return Account(entry.pw_name, entry.pw_uid, tuple(sorted(groups)), groups_of_interest)
