"""A host made of namespaces, on an overlay of the suite's root file system."""

from __future__ import annotations

import subprocess
from pathlib import Path

from . import cgroups as cgroup_tree
from .execute import Group, Outcome, execute
from .host import DOMAIN, HEAD_DAEMONS, PATH, WORKER_DAEMONS, Host, HostDown
from .network import Switch, addresses, hosts_file
from .procfs import Process, list_processes
from .rootfs import GUEST
from .waiting import wait_for

NAMESPACES = ["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]
CGROUP_MODES = ("v2", "readonly", "absent")


class PoolHost(Host):
    def __init__(self, name: str, root: str, state: Path, cgroup: Path, switch: Switch, plain: bool) -> None:
        super().__init__(name, addresses(name)[""], HEAD_DAEMONS if name == "head" else WORKER_DAEMONS)
        self._root = root
        self._home = state / "home"
        self._disk = state / name
        self._cgroup = cgroup / name
        self._switch = switch
        self._unshare: subprocess.Popen[str] | None = None
        self._init: int | None = None
        self._started: list[Group] = []
        self._make_disk(plain)

    @property
    def up(self) -> bool:
        return self._init is not None and self._unshare.poll() is None

    def boot(self, cgroups: str = "v2") -> None:
        """Start the host and its services, all but HTCondor."""
        cgroup_tree.create(self._cgroup)
        script = [str(part) for part in (GUEST / "boot-host.sh", self.fqdn, self._root, self._disk, self._home)]
        with (self._disk / "boot.log").open("w") as log:
            self._unshare = subprocess.Popen(
                [*cgroup_tree.entering(self._cgroup), "unshare", *NAMESPACES, "--kill-child", "bash", *script, cgroups],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={"PATH": f"{PATH}:/sbin:/bin"},
                umask=0o022,
                start_new_session=True,
            )
        self._expect("mounted")
        init = int(next(pid for pid in (self._cgroup / "init/cgroup.procs").read_text().split() if _is_init(pid)))
        # A cgroup that hands controllers down may hold no process itself.
        (self._cgroup / "init/cgroup.procs").write_text(str(self._unshare.pid))
        cgroup_tree.delegate(self._cgroup)
        self._switch.plug(self.name, init)
        print(file=self._unshare.stdin, flush=True)
        self._expect("booted")
        self._init = init

    def power_off(self) -> None:
        """The cable goes first, so that no peer sees a connection close."""
        self._init = None
        self._switch.unplug(self.name)
        cgroup_tree.destroy(self._cgroup)
        if self._unshare:
            self._unshare.communicate()
            self._unshare = None
        self.end_started()

    def reboot(self, cgroups: str = "v2") -> None:
        """Lose every process and /run, and keep the disk. `cgroups` is how /sys/fs/cgroup will appear."""
        if cgroups not in CGROUP_MODES:
            raise ValueError(f"cgroups must be one of {CGROUP_MODES}, not {cgroups!r}")
        self.power_off()
        self.boot(cgroups)
        self.start_condor()
        self.wait_condor()

    def start(self, line: str, user: str = "root", **options: object) -> subprocess.Popen[str]:
        """Start a bash line, with text pipes unless the options of Popen say otherwise. A reset ends it."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {**pipes, "encoding": "utf-8", "errors": "surrogateescape", **options}
        process = Group([*self._entering(), *self._shell(line, user)], **options)
        self._started.append(process)
        return process

    def end_started(self) -> None:
        while self._started:
            process = self._started.pop()
            process.kill()
            process.wait()

    def processes(self) -> list[Process]:
        self._check_up()
        found = list_processes(f"/proc/{self._init}/root/proc")
        # We read from outside the host's cgroup namespace, where paths are longer.
        top = f"/{self._cgroup.parent.name}/{self.name}"
        return [process._replace(cgroup=process.cgroup.partition(top)[2] or "/") for process in found]

    def start_condor(self) -> None:
        self.run("env -i PATH=/usr/sbin:/usr/bin condor_master >/dev/null 2>&1")

    def stop_condor(self) -> None:
        for pid in self.condor_pids("condor_master"):
            self.run(f"kill -CONT {pid}; kill -QUIT {pid}", check=False)
        wait_for(lambda: not self.condor_pids("condor_master"), f"HTCondor on {self.name} to stop", self.patience)

    def _execute(self, arguments: list[str], stdin: str, timeout: float) -> Outcome:
        return execute([*self._entering(), *arguments], stdin, timeout)

    def _entering(self) -> list[str]:
        self._check_up()
        nsenter = ["nsenter", "--target", str(self._init), *NAMESPACES, "--root", "--wd"]
        return [*cgroup_tree.entering(self._cgroup / "init"), *nsenter, f"/run/harness/{self.fqdn}/env"]

    def _check_up(self) -> None:
        if not self.up:
            raise HostDown(f"{self.name} is not up")

    def _expect(self, word: str) -> None:
        if self._unshare.stdout.readline().strip() != word:
            raise HostDown(f"{self.name} did not boot:\n{(self._disk / 'boot.log').read_text()}")

    def _make_disk(self, plain: bool) -> None:
        for directory in ("upper/etc/condor/config.d", "work", "root"):
            (self._disk / directory).mkdir(parents=True)
        etc = self._disk / "upper/etc"
        (etc / "hosts").write_text(hosts_file())
        (etc / "hostname").write_text(f"{self.fqdn}\n")
        (etc / "resolv.conf").write_text("")
        (etc / "condor/config.d/00-pool.conf").write_text(self._condor_config(f"head.{DOMAIN}", plain))
        # Whatever our umask is, the host's users must be able to read these.
        subprocess.run(["chmod", "-R", "u=rwX,go=rX", str(self._disk / "upper")], check=True)


def _is_init(pid: str) -> bool:
    try:
        return "\t1\nNSpgid:" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
