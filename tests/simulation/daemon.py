"""One life of a daemon: the real core, enforcer and store, with sensors that read the made-up world."""

import json
from dataclasses import replace

from condor_tether.daemon import enforcer, store
from condor_tether.handles import Account
from condor_tether.ownership.core import Core
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import (
    Finding,
    NewLogin,
    Origin,
    Outcome,
    Sighting,
    Silence,
    SlotContents,
    Snapshot,
    Starter,
    Survey,
    Unknown,
)
from condor_tether.ownership.model.records import Report
from condor_tether.ownership.model.resources import Controls, Grant

from .ssh_sensors import FAILED, LATER, SshSensors

USERS = {"alice": 2001, "bob": 2002, "carol": 2003}
NAMES = {uid: name for name, uid in USERS.items()}
BEFORE_AUTHENTICATION = Account("sshd", 74)
CONDOR = 100
CONTAINERS = "/docker/"
ADOPTED, APART, SUSPECT = "/jobs/tether_login", "/apart", "/tether_suspect-"
ONLY_ALICE = 'Owner == "alice"'


def is_aside(cgroup):
    """A suspect's, which is no job's."""
    return cgroup.path.startswith(APART) or SUSPECT in cgroup.path


class CurrentKernel:
    """Stands in for the modules through which the enforcer and the store call the kernel."""

    def __getattr__(self, name):
        return getattr(self.kernel, name)


CURRENT = CurrentKernel()


class AtOnce:
    """Stands in for the enforcer's threads."""

    def __init__(self, work, default):
        self.result = work()

    def wait(self, seconds):
        return self.result


def replace_the_kernel():
    vars(enforcer).update(
        dict.fromkeys(("harm", "holdings", "leftovers", "listing", "processes", "sshd", "holds", "cgroups"), CURRENT)
    )
    enforcer.Aside = AtOnce
    vars(store).update(cgroups=CURRENT, processes=CURRENT)


class Daemon(SshSensors):
    def __init__(self, worker):
        self.worker, self.world, self.kernel = worker, worker.world, worker.kernel
        self.core, self.store = Core(worker.name, worker.incarnation, worker.policy), store.Store("")
        self.enforcer = enforcer.Enforcer(lambda: worker.policy, self._note, self._is_waiting, self._parent_for, "")
        self.callers, self.watchers, self.alarms = {}, {}, set()
        self._last_inside = {}
        self.running, self.hung_until, self._wake_at = True, 0, 0

    def start(self):
        CURRENT.kernel = self.kernel
        found = {
            name: store.decode(name.partition("-")[0], json.loads(text)) for name, text in self.worker.files.items()
        }
        for cgroup in self.kernel.cgroups.values():
            store.restore(found, cgroup)
        self.feed(events.Restored(list(found.values()), self.worker.policy))
        node = self.core.node
        for record in (*node.attempts.values(), *node.runs.values(), *node.annexes.values(), *node.suspects.values()):
            self._save(record)

    def stop(self):
        self.running = False
        for _, failed, _ in self.callers.values():
            failed()

    def call(self, make, replied, failed, is_waiting=lambda: True):
        """`make` gets a ticket and gives the event, or None if there is nothing to ask by then."""
        ticket = self.world.number()
        self.callers[ticket] = replied, failed, is_waiting

        def send():
            if event := make(ticket):
                self.feed(event)
            else:
                self.callers.pop(ticket)[1]()

        self.when_awake(send)
        return ticket

    def when_awake(self, step, *arguments):
        if self.running and self.world.now < self.hung_until:
            self.world.at(self.hung_until, self.when_awake, step, *arguments)
        elif self.running:
            step(*arguments)

    def feed(self, event):
        world = self.world
        world.now += 1e-6
        if world.verbose:
            world.log(self.worker, event)
        for action in self.core.handle(event, world.now, world.now):
            kind = type(action)
            if kind is actions.Save:
                self._save(action.record)
            elif kind is actions.WakeAt:
                self._wake_at = action.time
                world.at(action.time, self.when_awake, self._tick, action.time)
            elif kind is actions.Reply:
                if caller := self.callers.pop(action.ticket, None):
                    world.after(0.0001, caller[0], action.value)
            elif kind is actions.Note:
                self._note(action)
            elif kind is actions.Tell:
                for watcher in self.watchers.get(action.state.attempt, ()):
                    self._tell(watcher, action.state)
            elif kind is actions.Drop:
                self.worker.files.pop(store._name(action.record), None)
                self.watchers.pop(action.record.id, None)
            elif kind is actions.Alarm:
                (self.alarms.add if action.text else self.alarms.discard)((action.code, action.subject))
            else:
                world.after(world.delay(), self.when_awake, self._serve, action)

    def _tick(self, time):
        if time == self._wake_at:
            self.feed(events.Tick())

    def _save(self, record):
        # Encoding takes a quarter of the time, and is needless where nothing will be read back.
        if reread := self.world.restarts_daemons:
            CURRENT.kernel = self.kernel
            self.store.label(self.core.node, record)
        self.worker.files[store._name(record)] = reread and store.encode(record)

    def _note(self, line):
        self.world.log(self.worker, line)
        self.world.counts[line.kind] += 1
        if line.kind in ("stray", "attempt-ended", "slot-lost"):
            where = " of a partitionable slot" * (line.kind == "slot-lost" and self.worker.partitionable)
            self.world.counts[f"{line.kind}{where}: {line.fields.get('reason') or line.fields['evidence']}"] += 1
        if line.kind == "login" and line.attempt.job.is_person:  # without cgroups, the kernel does not see it
            for login in self.world.logins:
                login.adopted |= login.connection == line.fields["connection"]

    def _is_waiting(self, ticket):
        return ticket in self.callers and self.callers[ticket][2]()

    def _parent_for(self, name):
        return APART if name.startswith("apart") else "/jobs" if self.worker.has_cgroups else ""

    def _serve(self, request):
        if isinstance(request, actions.Act):
            CURRENT.kernel = self.kernel
            if isinstance(request, actions.Refuse):
                self.worker.maybe_switch_off()
            try:
                result = self.enforcer.carry_out(request)
                if isinstance(request, actions.Refuse) and result.done and not request.by_signal:
                    self.kernel.refuse_login(request.root, request.line.fields["evidence"])
            except (OSError, enforcer.Declined) as error:
                result = Unknown(str(error))
        elif isinstance(request, actions.ListSlots) and (seconds := self.worker.startd_hangs_for()):
            self.answer(request, FAILED, min(seconds, 10))
            return
        else:
            result = FAILED if self.worker.fails() else getattr(self, type(request).__name__)(request)
        if result is not LATER:
            waited = isinstance(request, actions.Kill) and isinstance(result, Outcome) and result.count
            self.answer(request, result, enforcer.UNKILLABLE_AFTER if waited else self.world.delay())

    def answer(self, request, result, delay=0):
        self.world.after(delay, self.when_awake, self.feed, events.Answer(request, result))

    # The sensors, each named like its question

    def WatchProcess(self, asked):
        if not (process := self.kernel.processes.get(asked.pid.number)):
            return False
        process.on_exit.append(lambda: self.answer(asked, True))
        return LATER

    def ListSlots(self, asked):
        return Snapshot(self.worker.list_slots(asked.enforce_if), [p for p in asked.starters if self.kernel.alive(p)])

    def FindStarters(self, asked):
        return [self.describe(p) for p in self.kernel.processes.values() if p.role == "starter"]

    def describe(self, starter):
        children = [p for p in self.kernel.processes.values() if p.parent is starter]
        uid, cgroup = (children[0].uid, children[0].cgroup) if children else (0, None)
        grant = Grant(Controls(100 << 20), True, (int(starter.slot[-1]),), 800) if children else None
        pids = [p.pid for p in children]
        found = Starter(starter.pid, starter.slot, f"r{self.world.number()}", pids, uid, cgroup)
        if uid != CONDOR:
            return replace(found, grant=grant)
        if (part := children[0].part).running and not self.worker.fails():
            return replace(found, uid=part.main.uid, cgroup=part.main.cgroup, contained=True)
        return replace(found, uid=0, contained=True)

    def MeasureMemory(self, asked):
        def used(holding):
            return sum(process.memory_mb for process in self.kernel.members(self.kernel.trace(holding))) << 20

        self.kernel.measured[asked.annex.cgroup] = used(asked.annex)
        return sum(map(used, asked.slots)), used(asked.annex)

    def LookInSlot(self, asked):
        starters = (p for p in self.kernel.processes.values() if p.role == "starter" and p.pid != asked.starter)
        members = self.kernel.members(self.kernel.trace(asked.holding))
        return SlotContents({p.pid: p.uid for p in members}, any(p.slot == asked.slot for p in starters))

    def Sweep(self, asked):
        followed = {name: it for name, it in {**asked.holdings, **asked.suspects}.items() if it.by_lineage}
        traced = {name: (it, self.kernel.trace(it)) for name, it in followed.items()}
        held = {name: traced[name][1] if name in traced else it for name, it in asked.holdings.items()}
        inside = {p: name for name in reversed(held) for p in self.kernel.members(held[name])}
        starters, logins, outsiders = False, [], []
        for process in self.kernel.processes.values():
            if process in inside:
                continue
            if process.role == "starter":
                starters = starters or process.pid not in asked.starters
            elif process.role == "sshd":
                seen = self.login_of(process.login)
                seen = seen if process.login.is_let_in else replace(seen, user=BEFORE_AUTHENTICATION.name)
                if not asked.knows_login(process.pid, seen.user):
                    logins.append(seen)
            else:
                signs = {
                    "formerly_in": self._last_inside.get(process, ""),
                    "parent_in": inside.get(process.parent, ""),
                    "namespace_of": inside.get(process.namespace_founder, ""),
                }
                if process.marker or any(signs.values()):
                    outsiders.append(replace(self._sighting(process), **signs))
        self._last_inside = inside
        return Survey(starters, logins, outsiders, [], traced)

    def _sighting(self, process):
        above = {each.role: each.pid for each in process.line()}
        in_container = bool(process.cgroup) and process.cgroup.path.startswith(CONTAINERS)
        return Sighting(
            process.pid,
            process.uid,
            marker=process.marker,
            condor_above=above.get("starter"),
            in_jobs_cgroup=bool(process.cgroup) and not in_container,
            in_container=in_container,
            login=above.get("sshd"),
            session=process.session,
            parent=1 if len(list(process.line())) == 1 else process.parent.pid.number + 1,
            others_above=("atd",) if process.under_atd else (),
            cgroup=f"/user.slice/user@{process.uid}.service/run.scope" if process.in_user_scope else "/",
        )

    def login_of(self, login):
        return NewLogin(login.root.pid, NAMES[login.uid], login.connection, login.root.session)

    def LookUpAccount(self, asked):
        name = NAMES.get(asked.user, asked.user)
        return BEFORE_AUTHENTICATION if name == "sshd" else Account(name, USERS[name], (), asked.groups)

    def IsSubmitHost(self, asked):
        return FAILED if self.world.collector_hangs else asked.address == "head"

    def WhichHost(self, asked):
        return asked.address if asked.address in asked.hosts else ""

    def FindHeld(self, asked):
        held = {process for it in asked.holdings.values() for process in self.kernel.members(self.kernel.trace(it))}
        return any(
            p in held or (p.cgroup and not is_aside(p.cgroup)) or any(it.role == "starter" for it in p.line())
            for p in self.kernel.members(self.kernel.trace(asked.holding))
        )

    def AskSchedd(self, asked):
        if self.world.now < self.worker.cut_until:
            self.answer(asked, Silence(True), 3)
            return LATER
        return FAILED if self.world.schedd_hangs else self.world.jobs[asked.job.id].queue_entry()

    def Judge(self, asked):
        return asked.job.owner == "alice"

    def KeepWatch(self, asked):
        attempt, lead = asked.attempt, self.world.workers[asked.attempt.lead]

        def watch(ticket):
            lead.daemon.watchers.setdefault(attempt.id, {})[self] = None
            return events.Watched(ticket, attempt.id, self.worker.name, Report(clean=attempt.settled))

        def replied(state):
            self.when_awake(self.feed, events.LeadSaid(lead.name, incarnation, state))
            self.answer(asked, None, getattr(asked, "seconds", 0))

        incarnation = lead.incarnation
        return self._call(asked, lead, watch, replied)

    SignOff = KeepWatch

    def AwaitRunsOn(self, asked):
        host, replied = self.world.workers[asked.host], lambda over: self.answer(asked, None if over else FAILED)
        return self._call(asked, host, lambda it: events.AwaitingRuns(it, asked.attempt), replied)

    def AwaitCleanAt(self, asked):
        host, job, replied = self.world.workers[asked.host], asked.job, lambda _: self.answer(asked, None)
        return self._call(asked, host, lambda it: events.AwaitingClean(it, job.key, job.started), replied)

    def AwaitQuiet(self, asked):
        if not self.kernel.users(self.kernel.trace(asked.holding)):
            return Outcome(self.kernel.trace(asked.holding))
        self.answer(asked, Outcome(self.kernel.trace(asked.holding), False), asked.seconds)
        return LATER

    def ListProcesses(self, asked):
        self._note(asked.line)
        return Outcome(self.kernel.trace(asked.holding))

    def _call(self, asked, peer, make, replied):
        """Over the network. Whatever is lost on the way fails the request, as a link's silence does."""

        def failed():
            self.answer(asked, FAILED, 2)

        def arrived():
            if peer.daemon and self.world.now >= peer.daemon.hung_until:
                peer.daemon.call(make, lambda value: self.world.send(peer, self.worker, failed, replied, value), failed)
            else:
                failed()

        self.world.send(self.worker, peer, failed, arrived)
        return LATER

    def _tell(self, watcher, state):
        said = events.LeadSaid(self.worker.name, self.worker.incarnation, state)
        self.world.send(self.worker, watcher.worker, lambda: None, watcher.when_awake, watcher.feed, said)

    def lie_about(self, attempt, uid):
        """A peer's claim that the job has been started again, as a new attempt of which it is the lead."""
        job = replace(attempt.job, started=attempt.job.started + 1000)
        liar = next(name for name in self.world.workers if name != self.worker.name)
        return Finding("a lie", Origin(f"lie{self.world.number()}", job, liar, uid, [liar]), source=liar)
