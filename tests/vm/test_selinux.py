"""A node on which SELinux enforces Debian's policy: first without our module, then with it."""

import json
import re

import pytest

from harness import VirtualMachine, wait_for
from vm.stage import OVER_A_MASTER, Puppet, own_process

pytestmark = pytest.mark.suites("trixie")

LIBEXEC = "/usr/local/libexec/condor-tether"
DOMAINS = {"alice": "unconfined_t", "bob": "user_t"}
# The whole of doctor takes long here.
CHECK = f"""python3 -c 'import json, pathlib
from condor_tether.install.selinux_checks import check_selinux
print(json.dumps([[it.level, it.text, it.fix] for it in check_selinux(pathlib.Path("{LIBEXEC}"))]))'"""
# What the harness gives a command as its output, and a program in a domain of its own may not use.
HARNESS_OUTPUT = b"/memfd:harness".hex().upper()


def audit_log(vm):
    return vm.n1.read_file("/var/log/audit/audit.log").splitlines()


def findings(vm):
    return json.loads(vm.n1.run(CHECK, timeout=vm.patience).stdout)


def domain_of(vm, pid):
    return vm.n1.read_file(f"/proc/{pid}/attr/current").split(":")[2]


@pytest.fixture(scope="module")
def vm_selinux(suite):
    with VirtualMachine(suite, selinux=True) as machine:
        machine.install()
        machine.n1.write("/etc/condor/config.d/50-test.conf", "TETHER_CONFINE = tmp\n")
        machine.n1.run("condor-tether setup --mode enforce", timeout=machine.patience)
        yield machine


def is_denied_without_the_module(vm):
    """Gives the process that alice's own login has left."""
    assert vm.n1.read_file("/sys/fs/selinux/enforce") == "1"
    bystander = own_process(vm)
    done = vm.n1.run("condor-tether doctor --json", check=False, timeout=vm.patience)
    [finding] = [it for it in json.loads(done.stdout)["findings"] if it["topic"] == "selinux"]
    assert (done.returncode, finding["level"]) == (1, "problem")
    assert re.search(r'without our module.* denied .*name="condor-tether".* scontext=\S+:sshd_t', finding["text"])
    return bystander


def load_the_module_and_do_as_doctor_says(vm):
    vm.n1.run("cp -r /opt/with-module/. /etc/selinux/default/ && load_policy", timeout=vm.patience)
    commands = [re.search("`(.*)`", fix)[1] for _, _, fix in findings(vm)]
    assert [command.split()[0] for command in commands] == ["restorecon", "setsebool", "kill"]
    # With -P it would compile the policy.
    vm.n1.run(" && ".join(commands).replace("setsebool -P", "setsebool"), timeout=vm.patience)
    # Until it has stopped, the startd's probe can still reach the daemon in its old domain.
    old = [word for word in commands[-1].split() if word.isdigit()]
    assert old
    wait_for(lambda: not any(vm.n1.read_file(f"/proc/{pid}/cmdline") for pid in old), "the old daemon", vm.patience)


def test_the_main_job_is_denied_without_the_module_and_runs_with_it(vm_selinux):
    vm = vm_selinux
    bystander = is_denied_without_the_module(vm)
    load_the_module_and_do_as_doctor_says(vm)
    since = len(audit_log(vm))
    # This login finds the daemon down, leaves word of that, and waits.
    later = own_process(vm)
    wait_for(lambda: "root-socket" in vm.n1.read_file("/proc/net/unix"), "the daemon", vm.patience)

    for user, domain in DOMAINS.items():
        puppet = Puppet(vm, user=user, machine_count=1)
        login = puppet.leave(first=f"touch /tmp/{user} /dev/shm/{user} && {LIBEXEC}/wrapper /bin/true")
        assert domain_of(vm, login.pid) == domain
        assert "/tether_" in login.cgroup
        assert vm.n1.read_file(f"/tmp/{user}") is None
        if domain == "user_t":
            assert puppet.job.id in puppet.run(f"ssh n1 condor-tether why {login.pid}")
        # Over the user's own master, only sshrc can tell that a session is the job's. It runs in the user's domain.
        persons = own_process(vm, user, through=OVER_A_MASTER)
        session = puppet.leave(through=OVER_A_MASTER)
        assert (domain_of(vm, session.pid), session.cgroup) == (domain, login.cgroup)
        assert session.connection == persons.connection
        puppet.job.remove()
        login.wait_ended()
        session.wait_ended()
        assert persons.alive

    assert bystander.alive and later.alive
    assert findings(vm) == [["ok", "enforcing, with our module", ""]]
    denials = [line for line in audit_log(vm)[since:] if "denied" in line and HARNESS_OUTPUT not in line]
    # HTCondor's own permissive domains are denied much, with or without us.
    assert [line for line in denials if "permissive=0" in line or "tether" in line] == []
