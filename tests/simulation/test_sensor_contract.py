"""The made-up sensors keep the contract of the real ones."""

import pytest

from condor_tether.handles import Holding
from condor_tether.ownership.model.actions import FindConnected, FindJoinable, FindOpener, FindSocket
from condor_tether.ownership.model.facts import Question
from sensor_contract import *  # noqa: F403
from simulation.daemon import USERS, Daemon
from simulation.history import History
from simulation.ssh import Login
from simulation.worker import Worker

UID = USERS["alice"]


class Stage:
    marker = "run@n1"

    def __init__(self):
        self.world = world = History(0)
        self.n1, self.n2, self.n3 = (Worker(world, name, True) for name in ("n1", "n2", "n3"))
        self.holding = Holding(self.n1.kernel.cgroup_at("/jobs/slot1"))
        self.main = self.n1.kernel.spawn(UID, None, "main", cgroup=self.holding.cgroup, marker=self.marker)

    def log_in(self, route="direct", through=None, **how):
        source, parent = (None, None) if through else (self.n1, self.main)
        route = self.n3 if route == "jump" else route
        login = Login(self.world, source, parent, self.n2, 0, UID, route=route, through=through, **how)
        if login.ssh:
            login.ssh.has_command = True
        self.world.run_for(1)
        return login

    def login_of(self, connection):
        return self.world.connections[connection]

    def share(self, login, by_job):
        session = login.share(self.main if by_job else self.n1.kernel.spawn(UID, None, "shell"), seconds=0)
        self.world.run_for(1)
        return session

    def end_client(self, session):
        self.n1.kernel.exit(session.client)
        self.world.run_for(1)

    def start_server(self):
        server = self.n1.kernel.spawn(UID, self.main, "server")
        return {server.pid, self.n1.kernel.spawn(UID, server, "work").pid}

    def socket(self, login):
        return Daemon(login.source).FindSocket(FindSocket(login.connection, None))

    def opener(self, login, question=Question()):  # noqa: B008
        held = {"job": self.holding} if login.source is self.n1 else {}
        return Daemon(login.source).FindOpener(FindOpener(self.socket(login), held, {*held}, question))

    def connected(self, login, sent, sessions):
        found = Daemon(self.n2).FindConnected(
            FindConnected(login.connection, sent, [it.process.pid for it in sessions])
        )
        return [session for session in sessions if session.process.pid in found]

    def joinable(self):
        return {*Daemon(self.n1).FindJoinable(FindJoinable(self.holding, UID, [self.holding])).servers_since}


@pytest.fixture
def stage():
    return Stage()
