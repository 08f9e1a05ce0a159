"""A worker's made-up kernel. It stands in for the modules of `linux/` that the enforcer and the store call."""

from dataclasses import replace
from signal import SIGCONT, SIGKILL, SIGSTOP

from condor_tether.handles import Cgroup, Holding, IpcObject, Pid

SSHDS = ("sshd", "forwarder")


class Process:
    """`owner` is the truth, which the daemon never sees: the execution of a job that it comes from, or None."""

    def __init__(self, pid, uid, parent, role, **traits):
        self.pid, self.uid, self.parent, self.role = pid, uid, parent, role
        self.cgroup = self.session = self.owner = self.login = None
        self.marker, self.under_atd, self.in_user_scope, self.stubborn = "", False, False, False
        self.folders = parent.folders if parent and role != "stray" else ()
        if parent:
            for name in ("cgroup", "session", "owner", "login", "marker", "under_atd", "in_user_scope"):
                setattr(self, name, getattr(parent, name))
        self.alive, self.claimed, self.stuck_until, self.ipc = True, False, 0, None
        self.through_server = bool(parent and parent.through_server)  # of tmux, which others can join
        self.ssh_session = parent and parent.ssh_session
        self.has_lost_its_client = False  # of an ssh session
        self.has_ticket = bool(parent and parent.has_ticket and role != "stray")
        self.sends_nothing = bool(parent and parent.sends_nothing)  # as with `ssh -F`
        # Of an ssh client or its proxy.
        self.transport, self.serves, self.control, self.clients = None, None, "", []
        self.has_command, self.forwards_ports = True, False
        self.ordered_ended = bool(parent and parent.ordered_ended)  # by root
        self.memory_mb, self.namespace_founder, self.stopped = 0, None, False
        self.on_exit, self.by_descent, self.failed = [], False, False
        for name, value in traits.items():
            setattr(self, name, value)

    def __repr__(self):
        return f"<{self.role} {self.pid.number} of uid {self.uid}, from {self.owner}, in {self.cgroup}>"

    def line(self):
        process = self
        while process and process.alive:
            yield process
            process = process.parent


class Kernel:
    LISTED = 200

    def __init__(self, worker):
        self.worker, self.world = worker, worker.world
        self.processes, self.cgroups, self.labels, self.limits, self.ipc = {}, {}, {}, {}, {}
        self.gpus, self.folders, self.servers, self.frozen, self.measured = {}, set(), [], {}, {}

    def spawn(self, uid, parent, role, **traits):
        number = self.world.number()
        process = self.processes[number] = Process(Pid(number, number), uid, parent, role, **traits)
        self.servers += [process] if role == "server" else []
        process.born = self.world.now = self.world.now + 1e-6
        return process

    def exit(self, process):
        if process.alive:
            process.alive = False
            del self.processes[process.pid.number]
            for callback in process.on_exit:
                callback()

    def kill(self, process):
        if self.world.now >= process.stuck_until:
            self.exit(process)
        else:
            self.world.at(process.stuck_until, self.exit, process)

    def inside(self, cgroup):
        return self.members(Holding(cgroup))

    def _maybe_fail(self):
        if self.worker.fails():
            raise OSError("too many open files")

    # As `holdings`, `processes`, `sshd` and `listing`

    def trace(self, holding):
        if not holding.by_lineage:
            return holding
        family = set(holding.family)
        found = [
            process.pid
            for process in self.processes.values()
            if process.session in holding.sessions or any(above.pid in family for above in process.line())
        ]
        for pid in found:
            self.processes[pid.number].by_descent |= pid not in family
        return replace(holding.with_family(dict.fromkeys(found, 0.0)), sessions=holding.sessions if found else ())

    def members(self, holding):
        cgroup, family = holding.cgroup, holding.family
        below = f"{cgroup.path}/" if cgroup else "none"
        inside = [p for p in self.processes.values() if p.cgroup and (p.cgroup == cgroup or below in p.cgroup.path)]
        return [p for p in self.processes.values() if p.pid in family or p in inside] if family else inside

    def numbers(self, holding):
        return [process.pid.number for process in self.members(holding)]

    def users(self, holding, most=None):
        return [process for process in self.members(holding) if process.role not in SSHDS]

    def populated(self, holding):
        self._maybe_fail()
        return bool(self.members(holding))

    def any_in_slots(self, holding, mount):
        return any(process.cgroup and not process.cgroup.ours for process in self.members(holding))

    def cpu_seconds(self, holding):
        return 0

    def wait_until(self, holding, condition, seconds):
        holding = self.trace(holding)
        return holding, condition(holding)

    def alive(self, pid):
        return pid.number in self.processes

    def audit_session(self, number):
        return self.processes[number].session

    def real_uid(self, number):
        return self.processes[number].uid

    def is_its_own_number(self, number):
        return self.processes[number].role in SSHDS

    is_privileged_number = is_its_own_number

    def describe(self, processes, seconds=0):
        return []

    def states(self, processes):
        return ""

    # As `leftovers` and `cgroups`

    def ipc_of(self, uid):
        return [found for found, (owner_uid, _) in self.ipc.items() if owner_uid == uid]

    def held_by(self, holding, uid, older):
        return [p.ipc for p in self.members(holding) if p.ipc in self.ipc and p.ipc not in older], []

    def still_there(self, objects, uid):
        self.worker.maybe_switch_off()
        return {found: any(p.ipc == found for p in self.processes.values()) for found in objects if found in self.ipc}

    def make_ipc(self, process):
        process.ipc = IpcObject("shm", str(process.pid.number))
        self.ipc[process.ipc] = process.uid, process

    def exists(self, cgroup):
        return self.cgroups.get(cgroup.path) == cgroup

    def set_label(self, cgroup, label):
        self.labels[cgroup] = label

    def label_of(self, cgroup):
        return self.labels.get(cgroup, b"")

    # As `harm`

    def signal_each(self, holding, signals, allows):
        self._maybe_fail()
        sent = 0
        for process in self.members(holding):
            self.worker.maybe_switch_off()
            if process.alive and allows(process.pid.number):
                sent += 1
                self._signal(process, signals[0])
        return sent

    def _signal(self, process, number):
        process.stopped = number == SIGSTOP
        if number != SIGCONT:
            self.world.oracle.signalled(self.worker, process, number)
        if number == SIGKILL:
            self.kill(process)
        elif number not in (SIGCONT, SIGSTOP) and not process.stubborn:
            self.world.after(self.world.random.choice((0, 0, 0.3)), self.kill, process)

    def warn(self, numbers, uid, text):
        self.world.counts["warnings"] += 1

    def kill_cgroup(self, cgroup):
        assert cgroup.ours
        for process in self.inside(cgroup):
            self._signal(process, SIGKILL)

    def freeze_cgroup(self, cgroup, frozen):
        assert cgroup.ours
        self.frozen[cgroup] = frozen
        if frozen:
            self.world.oracle.frozen(self.worker, cgroup)

    def limit(self, cgroup, controls):
        self._maybe_fail()
        if memory_mb := (controls.memory_max or 0) >> 20:
            self.world.oracle.limited(self.worker, cgroup)
        self.limits[cgroup] = memory_mb
        return bool(memory_mb)

    def shrink(self, cgroup, most):
        """As where there is swap, so that the ranks live on."""
        self.world.oracle.shrunk(self.worker, cgroup, most)
        self.limits[cgroup], ranks = most >> 20, self.inside(cgroup)
        for rank in sorted(ranks, key=lambda it: -it.memory_mb):
            rank.memory_mb = 0 if sum(it.memory_mb for it in ranks) << 20 > most else rank.memory_mb

    def hide_gpus(self, cgroup, but):
        if but is not None:
            self.world.oracle.limited(self.worker, cgroup)
        self.gpus[cgroup] = but

    def pin(self, pid, affinity, oom_score, former):
        if (process := self.processes.get(pid.number)) and oom_score:
            self.world.oracle.pinned(self.worker, process)

    def make_folder(self, parent):
        self._maybe_fail()
        self.folders.add(path := f"{parent}/{self.world.number()}")
        return path

    def remove_folder(self, path):
        self._maybe_fail()
        self.world.oracle.folder_removed(self.worker, [p for p in self.processes.values() if path in p.folders])
        self.folders.discard(path)

    def make_cgroup(self, parent, name):
        return self.cgroup_at(f"{parent}/tether_{name}")

    def enclose(self, pid, mount, name):
        self._maybe_fail()
        process = self.processes.get(pid.number)
        if not (process and self.worker.has_cgroups):
            return None
        self.move(cgroup := self.make_cgroup(process.cgroup.path if process.cgroup else "/user", name), pid)
        return cgroup

    def cgroup_at(self, path):
        return self.cgroups.get(path) or self.cgroups.setdefault(path, Cgroup(path, self.world.number()))

    def remove_cgroup(self, cgroup):
        if self.cgroups.get(cgroup.path) == cgroup and not self.inside(cgroup):
            del self.cgroups[cgroup.path]
            self.cgroups = {path: it for path, it in self.cgroups.items() if f"{cgroup.path}/" not in path}
        return self.cgroups.get(cgroup.path) != cgroup

    def move(self, cgroup, pid):
        if self.cgroups.get(cgroup.path) != cgroup:
            return False
        if process := self.processes.get(pid.number):
            self.world.oracle.moved(self.worker, process, cgroup)
            process.cgroup = cgroup
        return True

    def take(self, holding, newcomers, may_move):
        self._maybe_fail()
        pids = [pid for pid in self.trace(newcomers).family if may_move(pid.number)]
        if holding.cgroup and all(self.move(holding.cgroup, pid) for pid in pids):
            return holding
        return holding.following(pids, next(iter(newcomers.sessions), None))

    def hold(self, starter, reason, errno):
        self.world.oracle.held(self.worker, starter)

    def remove_ipc(self, found):
        self.world.oracle.ipc_removed(self.worker, self.ipc.pop(found)[1])

    def refuse_login(self, root, text):
        """As the PAM module does."""
        if process := self.processes.get(root.number):
            self.world.oracle.refused(self.worker, process.login, text)
            self.exit(process)
