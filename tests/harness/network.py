"""The pool's two networks. They live in a namespace of their own, with no route to anything else."""

from __future__ import annotations

import subprocess
from pathlib import Path

from . import cgroups
from .host import DOMAIN

HOSTS = ("head", "n1", "n2", "n3")
INTERFACES = ("eth0", "ib0")


def addresses(host: str) -> dict[str, str]:
    """By the suffix that the host's name has for each."""
    number = 10 + HOSTS.index(host)
    return {"": f"10.77.0.{number}", "-v6": f"fd77::{number}", "-ib": f"10.77.1.{number}"}


def hosts_file() -> str:
    lines = ["127.0.0.1 localhost", "::1 ip6-localhost"]
    for host in HOSTS:
        lines += [f"{address} {host}{suffix}.{DOMAIN} {host}{suffix}" for suffix, address in addresses(host).items()]
    return "\n".join(lines) + "\n"


class Switch:
    """Faults are made here, so that a host sees only silence and its own firewall stays empty."""

    def __init__(self, root: Path, cgroup: Path) -> None:
        self._root = root
        cgroups.create(cgroup)
        self._holder = subprocess.Popen(
            [*cgroups.entering(cgroup), "unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        # Before this line arrives, the holder is still in the machine's own namespace.
        if not self._holder.stdout.readline():
            raise RuntimeError("cannot make a network namespace")
        self._ip(self._holder.pid, [f"link add {interface} up type bridge" for interface in INTERFACES])
        self._faulty = False

    def close(self) -> None:
        self._holder.communicate()

    def plug(self, host: str, pid: int) -> None:
        """Connect the network namespace of that process."""
        ports = []
        for network, interface in enumerate(INTERFACES):
            # Fixed, so that the neighbours' caches are still right after a reboot.
            mac = f"02:77:00:00:{network:02}:{HOSTS.index(host):02}"
            ports += [
                f"link add {host}-{interface} type veth peer name {interface} address {mac} netns {pid}",
                f"link set {host}-{interface} master {interface} up",
            ]
        self._ip(self._holder.pid, ports)
        address = addresses(host)
        self._ip(
            pid,
            [
                f"address add {address['']}/24 dev eth0",
                f"address add {address['-v6']}/64 dev eth0 nodad",
                f"address add {address['-ib']}/24 dev ib0",
                *(f"link set {interface} up" for interface in ("lo", *INTERFACES)),
            ],
        )

    def unplug(self, host: str) -> None:
        # The ports are gone already if the host's namespace is.
        self._ip(self._holder.pid, [f"link delete {host}-{interface}" for interface in INTERFACES], check=False)

    def cut(self, host: str) -> None:
        # Neighbour discovery passes, or senders would get "no route to host" in place of silence.
        self._drop(*(f'{side} "{host}-*" meta l4proto {{ tcp, udp, icmp }}' for side in ("iifname", "oifname")))

    def block_port(self, host: str, port: int) -> None:
        self._drop(f'oifname "{host}-*" tcp dport {port}')

    def heal(self) -> None:
        if self._faulty:
            self._nft(["delete table bridge faults"])
            self._faulty = False

    def _drop(self, *matches: str) -> None:
        chain = ["add table bridge faults", "add chain bridge faults frames { type filter hook forward priority 0; }"]
        self._nft([*chain, *(f"add rule bridge faults frames {match} drop" for match in matches)])
        self._faulty = True

    def _nft(self, commands: list[str]) -> None:
        # The hosts' nft, so that the machine needs none.
        self._run(self._holder.pid, ["chroot", str(self._root), "nft", "; ".join(commands)])

    def _ip(self, pid: int, commands: list[str], check: bool = True) -> None:
        self._run(pid, ["ip", "-batch", "-"], "\n".join(commands) + "\n", check)

    @staticmethod
    def _run(pid: int, command: list[str], stdin: str = "", check: bool = True) -> None:
        done = subprocess.run(["nsenter", "-t", str(pid), "-n", *command], input=stdin, capture_output=True, text=True)
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed: {done.stderr}")
