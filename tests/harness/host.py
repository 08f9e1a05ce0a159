"""What a test can do on a host, whether that is made of namespaces or is a VM."""

from __future__ import annotations

import subprocess
import uuid
from abc import ABC, abstractmethod
from pathlib import PurePosixPath
from shlex import quote

from .execute import Outcome, decode
from .procfs import Process
from .rootfs import GUEST
from .waiting import wait_for

DOMAIN = "pool.test"
USERS = {"alice": 2001, "bob": 2002}
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
HEAD_DAEMONS = ("COLLECTOR", "NEGOTIATOR", "SCHEDD")
WORKER_DAEMONS = ("STARTD",)
DIRECT = '-direct "$(head -1 /var/log/condor/.startd_address)"'  # makes condor_status ask the host's own startd
SLOT_FIELDS = "-af Name State Activity EnteredCurrentState"


class CommandFailed(subprocess.CalledProcessError):
    def __str__(self) -> str:
        return f"{self.cmd}\nexited with {self.returncode}\n{_shown(self.stdout, self.stderr)}"


class CommandTimedOut(subprocess.TimeoutExpired):
    def __str__(self) -> str:
        return f"{self.cmd}\nstill ran after {self.timeout:g} s\n{_shown(self.stdout, self.stderr)}"


class HostDown(RuntimeError):
    pass


class Host(ABC):
    patience: float = 30  # seconds to wait for HTCondor

    def __init__(self, name: str, address: str, daemons: tuple[str, ...]) -> None:
        self.name = name
        self.fqdn = f"{name}.{DOMAIN}"
        self.address = address
        self.daemons = daemons

    def __repr__(self) -> str:
        return f"<host {self.name}>"

    @abstractmethod
    def _execute(self, arguments: list[str], stdin: str, timeout: float) -> Outcome:
        """Run env(1) with these arguments, as root."""

    @abstractmethod
    def processes(self) -> list[Process]: ...

    @abstractmethod
    def start_condor(self) -> None:
        """Start condor_master, and do not wait."""

    @abstractmethod
    def stop_condor(self) -> None:
        """Shut HTCondor down fast, if it runs, and wait."""

    def run(
        self, line: str, user: str = "root", check: bool = True, timeout: float = 60, input: str | bytes | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a bash line in the user's home directory. No PAM session is opened."""
        stdin = decode(input) if isinstance(input, bytes) else input or ""
        status, stdout, stderr = self._execute(self._shell(line, user), stdin, timeout)
        label = f"{user}@{self.name}: {line}"
        if status is None:
            raise CommandTimedOut(label, timeout, stdout, stderr)
        if check and status:
            raise CommandFailed(status, label, stdout, stderr)
        return subprocess.CompletedProcess(line, status, stdout, stderr)

    def write(self, path: object, data: str | bytes, mode: int = 0o644) -> None:
        file, directory = quote(str(path)), quote(str(PurePosixPath(str(path)).parent))
        self.run(f"mkdir -p {directory} && cat >{file} && chmod {mode:o} {file}", input=data)

    def read(self, path: object) -> str:
        return self.run(f"cat {quote(str(path))}").stdout

    def configure(self, text: str | None, name: str = "50-test.conf") -> None:
        """Write or remove a config file, and wait until a running HTCondor has reread its configuration."""
        path = f"/etc/condor/config.d/{name}"
        if text is None:
            self.run(f"rm -f {quote(path)}")
        else:
            self.write(path, f"{text}\n")
        if not self.condor_pids("condor_master"):
            return
        generation = uuid.uuid4().hex
        self.run(f"echo HARNESS_GENERATION = {generation} >/run/harness/generation.conf && condor_reconfig")
        daemons = [name.lower() for name in self.daemons if name in ("SCHEDD", "STARTD")]
        ask = "; ".join(f"condor_config_val -{daemon} HARNESS_GENERATION" for daemon in daemons)
        wait_for(
            lambda: self.run(ask, check=False).stdout.split() == [generation] * len(daemons),
            f"HTCondor on {self.name} to reconfigure",
            self.patience,
        )

    def restart_condor(self) -> None:
        self.stop_condor()
        self.start_condor()
        self.wait_condor()

    def wait_condor(self) -> None:
        """Wait until this host's schedd answers, and the collector has its slots as they are now."""
        if "SCHEDD" in self.daemons:
            ask = "condor_q -totals && condor_status -schedd -af Name | grep -q ."
            wait_for(lambda: self.run(ask, check=False).returncode == 0, "the schedd", self.patience)
        if "STARTD" in self.daemons:
            wait_for(lambda: self.advertises(self.slots()), f"the slots of {self.name}", self.patience)

    def slots(self) -> list[list[str]]:
        """Each slot's name, state, activity and when it entered that state, from the startd. Empty if that is down."""
        return self._slots(DIRECT)

    def advertises(self, slots: list[list[str]]) -> bool:
        own = f'Machine == "{self.fqdn}"'
        listed = self._slots(f"-constraint {quote(own)}")
        if slots and len(listed) > len(slots):
            self._withdraw_earlier_startds(own)
        return bool(slots) and slots == listed

    def condor_pids(self, program: str = "condor_") -> list[int]:
        """The live HTCondor processes whose name starts so."""
        return [p.pid for p in self.processes() if p.args.split(" ")[0].rpartition("/")[2].startswith(program)]

    def _withdraw_earlier_startds(self, own: str) -> None:
        """One that is stopped fast can leave a dynamic slot's ad in the collector."""
        starts = self.run(f"condor_status -constraint {quote(own)} -af DaemonStartTime", check=False).stdout.split()
        if len(set(starts)) > 1:
            query = f'MyType = "Query"\nTargetType = "Machine"\nRequirements = {own} && DaemonStartTime < {max(starts)}'
            self.run("condor_advertise INVALIDATE_STARTD_ADS", input=query, check=False)

    def _slots(self, options: str) -> list[list[str]]:
        answer = self.run(f"condor_status {options} {SLOT_FIELDS}", check=False)
        return sorted(line.split() for line in answer.stdout.splitlines())

    def _condor_config(self, central_manager: str, plain: bool = True) -> str:
        config = f"CONDOR_HOST = {central_manager}\nNETWORK_INTERFACE = {self.address}\n"
        config += f"DAEMON_LIST = MASTER {' '.join(self.daemons) if plain else ''}\n\n"
        return config + (GUEST / "condor.conf").read_text() + (GUEST / "condor-plain.conf").read_text() * plain

    @staticmethod
    def _shell(line: str, user: str) -> list[str]:
        home = "/root" if user == "root" else f"/home/{user}"
        environment = [f"PATH={PATH}", f"HOME={home}", f"USER={user}", f"LOGNAME={user}", "SHELL=/bin/bash"]
        become = [] if user == "root" else ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        return ["-i", "-C", home, *environment, "LANG=C.UTF-8", *become, "bash", "-c", line]


def _shown(stdout: str, stderr: str) -> str:
    streams = {"stdout": stdout, "stderr": stderr}
    text = "\n".join(f"--- {name}\n{text[-4000:].rstrip()}" for name, text in streams.items() if text)
    return text.encode(errors="backslashreplace").decode()
