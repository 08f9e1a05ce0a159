"""What an ssh client's descriptors show: its control socket and who is connected to that, its forwards, its proxy."""

from __future__ import annotations

import functools
import getopt
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..ownership.model.facts import Program
from . import descriptors, peeking, processes, sockets, sshd
from .processes import Process

# Also gsissh and hpnssh, and the real ssh behind a site's script.
_CLIENT = re.compile(r"[a-z]*ssh([.-].*)?")
# A master binds to its ControlPath plus a random ending, and the kernel goes on showing that name.
_CONTROL_SOCKET = re.compile(r".+\.[0-9A-Za-z]{16}", re.DOTALL)
# A process keeps its connection to these open, once it has looked a user or a ticket up.
_NAME_SERVICE = re.compile(r"/(sss|nscd|nslcd|samba|winbindd|userdb|gssproxy)|kcm-socket")
_OPTIONS = "1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"


class Changed(OSError):
    """A process has forked or exited during the look, as ssh does when it becomes a daemon."""


@dataclass
class Ends:
    """Of one process."""

    control_paths: set[str] = field(default_factory=set)
    accepted: dict[int, int] = field(default_factory=dict)  # each connection to its control socket, with its far end
    is_client: bool = False  # of a master
    forwards_ports: bool = False
    other_sockets: set[int] = field(default_factory=set)  # that may be connections to a server
    other_inputs: set[int] = field(default_factory=set)  # pipes that may come from a proxy


def program_of(number: int) -> Program:
    name = processes.executable_name(number)
    return Program.SSHD if name in sshd.NAMES else Program.SSH if _CLIENT.fullmatch(name) else Program.OTHER


class Snapshot:
    """One look at a user's processes. Each table is read at most once, so its cost grows only with their number."""

    def __init__(self, uid: int) -> None:
        self._uid = uid
        self._unix_table = functools.cache(sockets.unix_table)
        self._descriptors: dict[int, descriptors.Descriptors] = {}
        self.ends = functools.cache(self._read_ends)

    def holder_of(self, inode: int) -> Process | None:
        # An ssh client is nearly always one of the newest processes.
        numbers = (n for n in sorted(processes.numbers(), reverse=True) if self._is_hers(n))
        holders = (n for n in numbers if f"socket:[{inode}]" in processes.open_files(n))
        return self._first_that_is_no_client(holders)

    def descriptors(self, number: int) -> descriptors.Descriptors:
        if number not in self._descriptors:
            self._descriptors[number] = descriptors.of(number)
        return self._descriptors[number]

    def _read_ends(self, number: int) -> Ends:
        held = self.descriptors(number)
        inodes = {*held.sockets.values()} - held.stdio
        ends = Ends(other_sockets=inodes, other_inputs={*held.reads.values()} - held.stdio)
        if len(inodes) + len(ends.other_inputs) <= 1:  # that one is its own connection
            return ends
        table, pairs = self._unix_table(number), set()
        # The kernel lists a connection in its client's network namespace, which need not be the master's.
        if any(_CONTROL_SOCKET.fullmatch(table[inode].path) for inode in inodes & table.keys()):
            table = {**sockets.unix_within_reach_of(self._uid), **table}
        for inode in inodes & table.keys():
            socket = table[inode]
            peer = table[socket.peer].path if socket.peer in table else ""
            if _CONTROL_SOCKET.fullmatch(socket.path):
                ends.control_paths.add(socket.path)
                ends.accepted.update({} if socket.listens else {inode: socket.peer})
            ends.is_client |= bool(_CONTROL_SOCKET.fullmatch(peer))
            ends.forwards_ports |= socket.listens and socket.path not in ends.control_paths
            if socket.path or _NAME_SERVICE.search(peer):
                inodes.remove(inode)
            elif not peer:
                pairs.add(inode)
        # ssh copies its output and closes the original. Who gives it a socket for its input gives it one for that too.
        if 0 in held.sockets and len(pairs) == 1:
            inodes -= pairs
        if inodes and len(inodes) + len(ends.other_inputs) > 1 and (listening := inodes & {*sockets.listening(number)}):
            inodes -= listening
            ends.forwards_ports = True
        return ends

    def talks_on_stdio(self, process: Process) -> bool:
        """As with `ProxyCommand -`. It keeps a copy of its input, though it has no command to give that to."""
        held = self.descriptors(process.pid.number)
        inputs = {**held.sockets, **held.reads}
        has_copy = any(inode == inputs.get(0) for number, inode in inputs.items() if number not in descriptors.STDIO)
        return has_copy and not has_command(process.pid.number)

    def served_by(self, process: Process) -> Process | None:
        """The ssh whose ProxyCommand this process is, or is a part of: that writes its input and reads its output."""
        for each in itertools.chain([process], processes.ancestors(process)):
            number = each.pid.number
            if each is not process and (program_of(number) is not Program.OTHER or not self._is_hers(number)):
                break
            if pipe := (held := self.descriptors(number)).reads.get(0):
                outputs = {*held.writes.values()}
                feeders = [it for it in self._ssh_by_output.get(pipe, ()) if it != number]
                if served := [it for it in feeders if not outputs.isdisjoint(self.descriptors(it).reads.values())]:
                    if not (ssh := self._first_that_is_no_client(served)):
                        raise Changed
                    return ssh
        return None

    def clients_at(self, far_ends: set[int]) -> dict[int, Process]:
        """By the inode of each one's socket."""
        found: dict[int, Process] = {}
        others = (n for n in processes.numbers() if n not in self._ssh and self._is_hers(n))
        for number in itertools.chain(self._ssh, others):
            if len(found) == len(far_ends):
                break
            if (held := far_ends & {*self.descriptors(number).sockets.values()}) and (it := processes.look(number)):
                found.update(dict.fromkeys(held, it))
        return found

    def _first_that_is_no_client(self, numbers: Iterable[int]) -> Process | None:
        """A master that persists forks, and its first process keeps all that it had open, as a client of the last."""
        for process in filter(None, map(processes.look, numbers)):
            if program_of(number := process.pid.number) is not Program.SSH:
                return process
            # With -R, ssh sends its first request a moment before it opens its control socket.
            processes.await_sleep(process.pid)
            self._descriptors.pop(number, None)
            self._unix_table.cache_clear()
            if not self.ends(number).is_client:
                return process
        return None

    def _is_hers(self, number: int) -> bool:
        return processes.real_uid(number) == self._uid

    @functools.cached_property
    def _ssh(self) -> dict[int, None]:
        return dict.fromkeys(n for n in processes.numbers() if program_of(n) is Program.SSH and self._is_hers(n))

    @functools.cached_property
    def _ssh_by_output(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for number in self._ssh:
            for pipe in {*self.descriptors(number).writes.values()}:
                found.setdefault(pipe, []).append(number)
        return found


def has_command(number: int) -> bool:
    """Unless its command line shows that it has none."""
    line = os.fsdecode(peeking.peek("cmdline", [number]).get(number, b""))
    if line.startswith("ssh: ") and line.rstrip("\0 ").endswith(" [mux]"):  # as a master that persists calls itself
        return False
    try:
        # Options may also follow the destination.
        before, rest = getopt.getopt(line.split("\0")[1:-1], _OPTIONS)
        return "-N" not in dict(before + ([] if "\0--\0" in line else getopt.getopt(rest[1:], _OPTIONS)[0]))
    except getopt.GetoptError:
        return True
