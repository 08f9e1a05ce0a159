"""`setup` under systemd's ways of running sshd."""

import pytest

from vm.stage import own_process

SENT = "CONDOR_TETHER_TICKET=sent ssh -o 'SendEnv CONDOR_*' n1 'echo $CONDOR_TETHER_TICKET'"


@pytest.mark.suites("trixie")
def test_a_socket_activated_sshd_takes_up_our_line_whether_or_not_it_has_started(vm, bystander):
    def accepts():
        return vm.n1.run(SENT, user="alice").stdout == "sent\n"

    def set_up(options):
        return vm.n1.run(f"condor-tether setup {options}", timeout=vm.patience).stdout

    assert accepts()
    try:
        vm.n1.run("systemctl stop ssh.service && systemctl start ssh.socket && test ! -e /run/sshd")
        own = own_process(vm)
        assert "Reloaded sshd" in set_up("--undo --sessions")
        assert not accepts()
        vm.n1.run("! systemctl is-failed ssh.service && systemctl stop ssh.service && test ! -e /run/sshd")
        assert "Reloaded sshd" not in set_up("--sessions")
        assert accepts()
        assert own.alive and bystander.alive
    finally:
        vm.n1.run("systemctl stop ssh.socket ssh.service; systemctl start ssh.service")
