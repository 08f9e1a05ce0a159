"""Jobs and logins in the VM that do as a test says. Starting a job is slow here, so one job serves many steps."""

from __future__ import annotations

import itertools
import re
from shlex import quote

from harness import VirtualMachine, wait_for

PASSWORD = "only-in-this-vm"
SSH = {
    "key": "ssh -o PreferredAuthentications=publickey n1",
    "keyboard-interactive": f"sshpass -p {PASSWORD} ssh -o PreferredAuthentications=keyboard-interactive n1",
}
OVER_A_MASTER = "ssh -o ControlMaster=auto -o ControlPersist=3600 -o ControlPath=~/control n1"
OBEY = """
[ "${_CONDOR_PROCNO:-0}" = 0 ] || exec sleep 3600
mkfifo orders
exec 3<>orders
echo $$ >ready
while read -r -u 3 number line; do
    (eval "$line") </dev/null >"said.$number" 2>&1 3<&-
    echo $? >"status.$number"
done
"""
DETACH = "{ setsid sleep 3600 </dev/null >/dev/null 2>&1 & echo $!; }"
KILLED = 128 + 9
_numbers = itertools.count(1)


def is_alive(vm: VirtualMachine, pid: int) -> bool:
    """A VM never gets far enough to reuse a pid."""
    return bool(vm.n1.read_file(f"/proc/{pid}/cmdline"))


def cgroup_of(vm: VirtualMachine, pid: int) -> str:
    return vm.n1.read_file(f"/proc/{pid}/cgroup").rpartition("0::")[2].strip()


def setting(vm: VirtualMachine, cgroup: str, name: str) -> str | None:
    text = vm.n1.read_file(f"/sys/fs/cgroup{cgroup}/{name}")
    return text and text.strip()


def limits(vm: VirtualMachine, cgroup: str) -> dict[str, str | None]:
    """From HTCondor 24.8.1 a slot's are on the slice above its scope."""
    top = cgroup.rpartition("/")[0] if cgroup.endswith(".scope") else cgroup
    return {name: setting(vm, top, name) for name in ("memory.max", "memory.low", "memory.swap.max", "cpu.weight")}


def doubled(limits: dict[str, str]) -> dict[str, str]:
    return {name: str(2 * int(value)) if value.isdigit() else value for name, value in limits.items()}


def fill(megabytes: int) -> str:
    """A line that fills a buffer of that size, and exits with KILLED if that is too much."""
    return f"dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 iflag=fullblock; exit $?"


def set_knobs(vm: VirtualMachine, text: str | None) -> None:
    """Over what `setup` has written. It returns when the daemon has them."""

    def loads() -> int:
        return vm.n1.read_file("/var/log/condor/TetherLog").count("the mode is")

    before = loads()
    vm.n1.configure(text, "zz-test.conf")
    wait_for(lambda: loads() > before, "the daemon to reconfigure", vm.patience)


class Sleeper:
    """A detached process. `run` gives a line's output, and `through` is what starts a shell from there."""

    def __init__(self, vm: VirtualMachine, run, through: str = SSH["key"], first: str = "true") -> None:
        self._vm = vm
        self.pid = int(run(f"{through} {quote(f'{first} && {DETACH}')}").split()[-1])

    @property
    def alive(self) -> bool:
        return is_alive(self._vm, self.pid)

    @property
    def cgroup(self) -> str:
        return cgroup_of(self._vm, self.pid)

    @property
    def connection(self) -> str:
        [found] = re.findall(r"SSH_CONNECTION=([^\0]+)", self._vm.n1.read_file(f"/proc/{self.pid}/environ"))
        return found

    def wait_ended(self) -> None:
        wait_for(lambda: not self.alive, f"process {self.pid} to be ended", self._vm.patience / 2)


def own_process(vm: VirtualMachine, user: str = "alice", **how: str) -> Sleeper:
    """What a user left running outside any job: by default, from a login of their own."""
    return Sleeper(vm, lambda line: vm.n1.run(line, user=user, timeout=vm.patience).stdout, **how)


def wait_for_starters(vm: VirtualMachine) -> None:
    """After this, stock HTCondor has ended all that it ever will."""
    wait_for(lambda: not vm.n1.condor_pids("condor_starter"), "the starters to exit", vm.patience)


class Puppet:
    """A job whose node 0 runs the lines that it is given."""

    def __init__(self, vm: VirtualMachine, **commands: object) -> None:
        self._vm = vm
        self.job = vm.submit(OBEY, **commands)
        self.pid = int(self._wait_line("ready"))

    @property
    def cgroup(self) -> str:
        return cgroup_of(self._vm, self.pid)

    def attempt(self, line: str) -> tuple[int, str]:
        """The line's exit status and output."""
        number = next(_numbers)
        self._vm.n1.run(f"echo {number} {quote(line)} >{self.job.dir}/orders")
        return int(self._wait_line(f"status.{number}")), self.job.read(f"said.{number}")

    def run(self, line: str) -> str:
        status, output = self.attempt(line)
        assert status == 0, f"{line}\n{output}"
        return output

    def leave(self, **how: str) -> Sleeper:
        return Sleeper(self._vm, self.run, **how)

    def remove(self) -> None:
        self.job.remove()
        self.job.wait_done()

    def _wait_line(self, name: str) -> str:
        self.job.wait_file(name)
        return wait_for(lambda: self.job.read(name), f"{name} of {self.job} to be written", self._vm.patience)
