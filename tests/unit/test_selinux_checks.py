"""Which lines of the audit log doctor takes for ours. tests/vm/test_selinux.py has a real SELinux."""

import pytest

from condor_tether.install.selinux_checks import last_denial


def denial(what, source, target, time=100, permissive=0):
    return (
        f"type=AVC msg=audit({time}.807:206): avc:  denied  {{ write }} for  pid=802 {what} "
        f"scontext=system_u:system_r:{source}:s0 tcontext=system_u:object_r:{target}:s0 tclass=dir "
        f"permissive={permissive}\n"
    )


@pytest.mark.parametrize(
    ("line", "ours"),
    [
        (denial('comm="sshd-session" name="condor-tether"', "sshd_t", "condor_runtime_t"), True),
        (denial('comm="sshd" name="root-socket"', "sshd_t", "condor_var_run_t"), True),
        (denial('comm="sshd" name="down"', "sshd_t", "condor_var_run_t"), True),
        (denial('comm="sshd" path="/usr/libexec/condor/tether/pam_tether.so"', "sshd_t", "usr_t"), True),
        (denial('comm="wrapper" name="socket"', "user_t", "condor_var_run_t"), True),
        (denial('comm="daemon" name="x"', "condor_tether_t", "nfs_t"), True),
        (denial('comm="daemon" name="x"', "condor_tether_t", "nfs_t", time=10), False),
        (denial('comm="probe" path="/run/condor-tether/socket"', "condor_startd_t", "usr_t", permissive=1), False),
        (denial('comm="sshd" name="motd"', "sshd_t", "usr_t"), False),
        (denial('comm="httpd" name="socket"', "httpd_t", "mysqld_var_run_t"), False),
    ],
)
def test_our_denials_are_told_from_others(tmp_path, line, ours):
    log = tmp_path / "audit.log"
    log.write_bytes(b"type=USER_LOGIN \xff\n" + line.encode())
    assert last_denial(log, since=50) == (" ".join(line.partition("): ")[2].split()) if ours else "")


def test_a_node_may_have_no_audit_log(tmp_path):
    assert last_denial(tmp_path / "audit.log", since=0) == ""
