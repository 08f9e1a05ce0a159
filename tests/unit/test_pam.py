"""Placing our line in sshd's PAM stack, on stacks as distributions ship them and administrators keep them."""

from __future__ import annotations

import random
from pathlib import Path

import pytest

from condor_tether.errors import TetherError
from condor_tether.install.pam import CONTROL, SshdStack, line_for

LIBEXEC = Path("/usr/libexec/condor/tether")
OURS = line_for(LIBEXEC)
RETIRED = f"session optional pam_exec.so quiet type=open_session {LIBEXEC}/pam-session"
SYSTEMD = "-session optional pam_systemd.so\n"
UNIX = "session required pam_unix.so\n"
USER_ENV = "session required pam_env.so user_readenv=1\n"

EL9 = {
    "sshd": """#%PAM-1.0
auth       substack     password-auth
auth       include      postlogin
account    required     pam_nologin.so
account    include      password-auth
# pam_selinux.so close should be the first session rule
session    required     pam_selinux.so close
session    required     pam_loginuid.so
session    required     pam_selinux.so open env_params
session    optional     pam_keyinit.so force revoke
session    optional     pam_motd.so
session    include      password-auth
session    include      postlogin
""",
    "password-auth": """auth required pam_env.so
auth sufficient pam_unix.so nullok
auth required pam_deny.so
account required pam_unix.so
session required pam_limits.so
-session optional pam_systemd.so
session [success=1 default=ignore] pam_succeed_if.so service in crond quiet use_uid
session required pam_unix.so
""",
    "postlogin": """session optional pam_umask.so silent
session [success=1 default=ignore] pam_succeed_if.so service !~ gdm* service !~ su* quiet
session [default=1] pam_lastlog.so nowtmp showfailed
session optional pam_lastlog.so silent noupdate showfailed
""",
}
DEBIAN_13 = {
    "sshd": """@include common-auth
account    required     pam_nologin.so
session [success=ok ignore=ignore module_unknown=ignore default=bad]        pam_selinux.so close
session    required     pam_loginuid.so

# Standard Un*x session setup and teardown.
@include common-session

session    optional     pam_mail.so standard noenv # [1]
session    required     pam_env.so # [1]
session    required     pam_env.so envfile=/etc/default/locale
""",
    "common-auth": "auth\t[success=1 default=ignore]\tpam_unix.so nullok\nauth\trequisite\tpam_deny.so\n",
    "common-session": "session\t[default=1]\tpam_permit.so\nsession\trequisite\tpam_deny.so\n"
    "session\trequired\tpam_permit.so\nsession\toptional\tpam_systemd.so \n",
}
DEBIAN_12 = {**DEBIAN_13, "sshd": DEBIAN_13["sshd"].replace("envfile=", "user_readenv=1 envfile=")}
UBUNTU = {**DEBIAN_12, "common-session": DEBIAN_12["common-session"] + "session optional pam_sss.so\n"}


def stack_of(folder: Path, files: str | dict[str, str], old_pam: bool = False) -> SshdStack:
    for name, text in ({"sshd": files} if isinstance(files, str) else files).items():
        (folder / name).write_bytes(text.encode())
    return SshdStack([folder], user_file_by_default=old_pam)


def edited(stack: SshdStack) -> str:
    return stack.with_ours(stack.read(), LIBEXEC).decode()


@pytest.mark.parametrize(
    ("files", "follows"),
    [
        (EL9, "session    include      postlogin"),
        (DEBIAN_13, "@include common-session"),
        (DEBIAN_12, "@include common-session"),
        (UBUNTU, "@include common-session"),
    ],
    ids=["el9", "debian13", "debian12", "ubuntu"],
)
def test_distributions(tmp_path, files, follows):
    assert edited(stack_of(tmp_path, files)) == files["sshd"].replace(f"{follows}\n", f"{follows}\n{OURS}\n")


# HERE marks the right place.
PLACES = {
    "before the user's file": f"{SYSTEMD}HERE\n{USER_ENV}{UNIX}",
    "tabs and case": "SESSION\tOptional\t/lib64/security/pam_systemd.so\nHERE\n\t" + USER_ENV,
    "comments": f"{SYSTEMD}#{USER_ENV}session required pam_env.so # user_readenv=1\nHERE\n# {SYSTEMD}",
    "continued lines": "session optional \\\n pam_systemd.so \\ \n debug\nHERE\n"
    + USER_ENV.replace(" user", "\\\n user"),
    "a comment is never continued": f"# note \\\n{SYSTEMD}HERE\n{USER_ENV}",
    "the last user_readenv wins": f"session required pam_env.so user_readenv=1 user_readenv=0\n{SYSTEMD}HERE\n",
    "bracketed argument": f"{SYSTEMD}HERE\nsession required pam_env.so [user_readenv=1]\n",
    "before sufficient": f"{SYSTEMD}HERE\nsession sufficient pam_sss.so\n{UNIX}",
    "before done": f"{SYSTEMD}HERE\nsession [ success = done default=ignore ] pam_sss.so\n{UNIX}",
    "not inside a jump": f"{SYSTEMD}HERE\nsession [success=2] pam_sss.so\n{UNIX}{USER_ENV}",
    "where a jump lands": f"session [success=1] pam_succeed_if.so uid = 0\n{SYSTEMD}HERE\n{USER_ENV}",
    "jumps skip only their stage": f"session [default=1] pam_x.so\nauth required pam_y.so\n{SYSTEMD}HERE\n{USER_ENV}",
    "no final newline": f"{SYSTEMD}HERE",
    "carriage return in a comment": f"# from Windows\r\n{SYSTEMD}HERE\n",
    "first": f"HERE\n{USER_ENV}",
}


@pytest.mark.parametrize("case", PLACES)
def test_place(tmp_path, case):
    text = PLACES[case]
    stack = stack_of(tmp_path, text.replace("HERE\n", "").replace("\nHERE", ""))
    after = edited(stack).encode()
    assert after.decode() == text.replace("HERE", OURS)
    assert stack.problem(after, LIBEXEC) == ""
    assert stack.removed(after) == stack.read()


def test_a_substack_keeps_its_done_and_counts_as_one_rule(tmp_path):
    sshd = "session [success=1] pam_x.so\nsession substack shared\n"
    shared = f"{SYSTEMD}session sufficient pam_sss.so\n{UNIX}"
    assert edited(stack_of(tmp_path, {"sshd": sshd + USER_ENV, "shared": shared})) == f"{sshd}{OURS}\n{USER_ENV}"


REFUSALS = {
    "user's file first": (USER_ENV + SYSTEMD, r"sshd, line 1\) has read the user's"),
    "auth stage": (f"auth required pam_env.so user_readenv=1\n{UNIX}", "forge SSH_CONNECTION"),
    "auth stage of other": ({"sshd": UNIX, "other": "auth required pam_env.so user_readenv=2\n"}, "other, line 1"),
    "both in one include": ({"sshd": "@include all\n", "all": SYSTEMD + USER_ENV}, "all, line 2"),
    "sufficient first": ("session sufficient pam_sss.so\n" + SYSTEMD, "can end the stack"),
    "sufficient in an include": (
        {"sshd": "session include all\n", "all": SYSTEMD + "session sufficient pam_sss.so\n"},
        "all, line 2 can end the stack",
    ),
    "jump over both": (f"session [success=2] pam_x.so\n{SYSTEMD}{USER_ENV}", "line 1 can jump"),
    "jump past the end": (f"session [success=9] pam_x.so\n{SYSTEMD}", "line 1 can jump"),
    "loop": ({"sshd": "session include a\n", "a": "@include sshd\n"}, "in a loop"),
    "missing include": ("session include gone\n", "gone, which does not exist"),
    "crlf": ((SYSTEMD + UNIX).replace("\n", "\r\n"), "line 1 has a carriage return"),
    "continued onto a comment": ("session required \\\n# x\n pam_unix.so\n", "read differently"),
    "continued past the end": (UNIX + "session required pam_x.so \\\n", "past the end"),
    "typo": (UNIX + "sesion required pam_x.so\n", "line 2 is not a PAM rule"),
    "unknown control": ("session [success=skip] pam_x.so\n", "control that PAM does not know"),
    "no session rules": ("auth required pam_unix.so\n", "no session rules"),
    "no file": ({}, "does not exist"),
    "ours misplaced in a shared file": ({"sshd": "@include all\n", "all": f"{OURS}\n{SYSTEMD}"}, "Remove it from"),
    "ours in a substack": ({"sshd": "session substack all\n", "all": f"{SYSTEMD}{OURS}\n"}, "in a substack. Remove it"),
    "a jump counts ours": (f"session [success=1] pam_x.so\n{OURS}\n{UNIX}", "counts our line"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(tmp_path, case):
    files, reason = REFUSALS[case]
    with pytest.raises(TetherError, match=reason):
        edited(stack_of(tmp_path, files))


def test_before_pam_1_4_the_users_file_is_read_by_default(tmp_path):
    with pytest.raises(TetherError, match="password-auth, line 1"):
        edited(stack_of(tmp_path, EL9, old_pam=True))
    told = {**EL9, "password-auth": EL9["password-auth"].replace("pam_env.so", "pam_env.so user_readenv=0")}
    assert OURS in edited(stack_of(tmp_path, told, old_pam=True))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{OURS}\n{SYSTEMD}{USER_ENV}", "pam_systemd.so"),
        (f"{SYSTEMD}{USER_ENV}{OURS}\n", "forge SSH_CONNECTION"),
        (f"{SYSTEMD}{OURS}\n{OURS}\n{USER_ENV}", "more than once"),
        (f"{SYSTEMD}{OURS.replace(f'[{CONTROL}]', 'required')}\n{USER_ENV}", "does not have the control"),
        (f"{SYSTEMD}{OURS.replace(f'[{CONTROL}]', 'optional')}\n{USER_ENV}", "does not have the control"),
        (f"{SYSTEMD}{OURS.replace(f'{LIBEXEC}/', '')}\n{USER_ENV}", "does not load /usr/libexec"),
        (f"{SYSTEMD}{RETIRED}\n{OURS}\n{USER_ENV}", "more than once"),
        (f"{RETIRED}\n{SYSTEMD}{USER_ENV}", "misplaced"),
        (f"{SYSTEMD}{line_for(Path('/usr/local/libexec/condor-tether'))}\n{USER_ENV}", "does not load /usr/libexec"),
        (f"{SYSTEMD}{USER_ENV}", "does not run our helper"),
    ],
)
def test_a_wrong_line_is_named_and_mended(tmp_path, text, problem):
    stack = stack_of(tmp_path, text)
    assert problem in stack.problem(stack.read(), LIBEXEC)
    assert edited(stack) == f"{SYSTEMD}{OURS}\n{USER_ENV}"


@pytest.mark.parametrize("retired", [RETIRED, RETIRED.replace(" quiet", "\t\\\n debug") + " # Puppet"])
@pytest.mark.parametrize("text", [f"{SYSTEMD}HERE\n{USER_ENV}", f"{SYSTEMD}HERE"])
def test_the_retired_line_is_a_problem_and_the_module_takes_its_place(tmp_path, text, retired):
    stack = stack_of(tmp_path, text.replace("HERE", retired))
    assert "runs a program that is gone" in stack.problem(stack.read(), LIBEXEC)
    moved = edited(stack)
    assert moved == text.replace("HERE", OURS)
    assert stack.removed(stack.read()) == stack.removed(moved.encode())
    assert b"tether" not in stack.removed(stack.read())
    assert stack.problem(moved.encode(), LIBEXEC) == ""


def test_a_hand_written_module_line_stays_as_it_is(tmp_path):
    text = f"{SYSTEMD}-session\t[default=ignore  perm_denied=die]\t{LIBEXEC}/pam_tether.so # Puppet\n"
    assert edited(stack_of(tmp_path, text)) == text


def test_a_retired_line_in_a_shared_file_is_named_by_setup_and_removed_by_undo(tmp_path):
    shared = SYSTEMD + RETIRED.replace(" ", "\t").replace("\tquiet", " \\\n quiet") + " # Puppet\n"
    stack = stack_of(tmp_path, {"sshd": "session substack shared\n", "shared": shared, "sshd.bak": f"{OURS}\n"})
    with pytest.raises(TetherError, match=r"Remove it from \S+/shared"):
        edited(stack)
    assert [(edit.path, edit.after) for edit in stack.undo()] == [(tmp_path / "shared", SYSTEMD.encode())]


def test_our_line_comes_out_of_a_stack_that_has_since_been_broken(tmp_path):
    stack = stack_of(tmp_path, f"@include gone\r\n{OURS}\r\n")
    assert [(edit.path, edit.after) for edit in stack.undo()] == [(stack.file, b"@include gone\r\n")]


def test_a_node_without_sshd_has_nothing_to_undo(tmp_path):
    assert stack_of(tmp_path, {}).undo() == []


def test_adding_then_removing_restores_the_bytes(tmp_path):
    pieces = [SYSTEMD, UNIX, USER_ENV, "\n", " \t\n", "# caf\xe9 \\\n", "session sufficient pam_a.so\n"]
    pieces += ["session [success=1] pam_b.so\n", "session\trequired \\\n\tpam_c.so\n", "auth required pam_d.so # x\n"]
    pieces += ["@include shared\n", "session substack shared\n"]
    stack = stack_of(tmp_path, {"shared": SYSTEMD + UNIX})
    chance = random.Random(1)
    placed = 0
    for _ in range(600):
        before = "".join(chance.choices(pieces, k=chance.randint(1, 7))).encode("latin-1")
        before = before[:-1] if chance.random() < 0.4 else before
        try:
            after = stack.with_ours(before, LIBEXEC)
        except TetherError:
            continue
        placed += 1
        assert stack.problem(after, LIBEXEC) == ""
        assert stack.with_ours(after, LIBEXEC) == after
        assert stack.removed(after) == before
    assert placed > 300
