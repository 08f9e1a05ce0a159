"""The real sensors keep the contract of the simulation's, on OpenSSH 8.4 and 10."""

import itertools
import pickle
from base64 import b64decode, b64encode

import pytest

from condor_tether.handles import Cgroup, Holding, Pid
from condor_tether.ownership.model.actions import FindConnected, FindJoinable, FindOpener, FindSocket
from condor_tether.ownership.model.facts import Question
from harness import USERS, wait_for
from scenes import add_ssh_tools, new_tag, script_of, sleepers
from sensor_contract import *  # noqa: F403
from ssh_scenes import on_both_opensshs

pytestmark = on_both_opensshs

ASK = """import asyncio, base64, pickle, sys, types
from condor_tether.daemon.sensors import connections, contents
from condor_tether.linux.cgroups import Tree
host = types.SimpleNamespace(master=0, cgroup_path=Tree("/sys/fs/cgroup", False).path_of, in_a_jobs_cgroup=bool)
finder, asked = connections.ConnectionFinder(host, None), pickle.loads(base64.b64decode(sys.argv[1]))
sensor = {"FindSocket": finder.find_socket, "FindOpener": finder.find_opener, "FindJoinable": finder.find_joinable,
          "FindConnected": contents.find_connected}[type(asked).__name__]
answer = asyncio.run(answer) if asyncio.iscoroutine(answer := sensor(asked)) else answer
print(base64.b64encode(pickle.dumps(answer, 4)).decode())"""
OBEY = "mkfifo orders; echo $CONDOR_TETHER_RUN >m; mv m marker; while :; do sh orders; done"
ROUTES = {"direct": "", "proxy": "-o 'ProxyCommand socat - TCP:%h:%p'", "jump": "-J n3"}
_ports = itertools.count(13000)


class Login:
    def __init__(self, connection, port=0, tunnel="", control=""):
        self.connection, self.port, self.tunnel, self.control = connection, port, tunnel, control


class Stage:
    def __init__(self, pool):
        self.pool, self.job = pool, pool.submit(OBEY, on="n1")
        self.marker = self.job.wait_file("marker").strip()
        main = script_of(pool.n1, self.job)
        path = f"/sys/fs/cgroup{main.cgroup}"
        self.holding = Holding(Cgroup(path, int(pool.n1.run(f"stat -c %i {path}").stdout)))

    def log_in(self, route="direct", control="", tunnel="", through=None):
        port, tag = next(_ports), new_tag()
        path = f"{'/tmp' if control == 'private' else '/home/alice'}/control-{port}"
        forward = {"local": f"-L {port}:n2:22", "remote": f"-R {port}:n2:22", "": ""}[tunnel]
        if through:
            host = self.pool.n1 if through.tunnel == "local" else self.pool.n2
            host.start(f"ssh -n -p {through.port} 127.0.0.1 exec sleep {tag}", user="alice")
        else:
            self._in_job(f"ssh {ROUTES[route]} {f'-MS {path}' * bool(control)} {forward} n2 exec sleep {tag} &")
        environment = self.pool.n2.run(f"cat /proc/{self._pid(self.pool.n2, tag).number}/environ", user="alice").stdout
        return Login(environment.partition("SSH_CONNECTION=")[2].partition("\0")[0], port, tunnel, path)

    def login_of(self, connection):
        return Login(connection)

    def share(self, login, by_job):
        line = f"ssh -n -S {login.control} n2 exec sleep {(tag := new_tag())}"
        if by_job:
            self._in_job(f"{line} &")
        else:
            self.pool.n1.start(f"exec {line}", user="alice")
        return self._pid(self.pool.n2, tag), tag

    def end_client(self, session):
        def clients():
            return [it.pid for it in self.pool.n1.processes() if it.args.endswith(f"n2 exec sleep {session[1]}")]

        self.pool.n1.run(f"kill {' '.join(map(str, clients()))}")
        wait_for(lambda: not clients(), "the client to exit")

    def start_server(self):
        self._in_job(f"exec tmux -S /home/alice/control-tmux new -d sleep {(tag := new_tag())}")
        window = self._pid(self.pool.n1, tag)
        return {window, self._pid_of(self.pool.n1, sleepers(self.pool.n1, tag)[0].ppid)}

    def socket(self, login):
        return self._ask(self._source(login), FindSocket(login.connection, None))

    def opener(self, login, question=Question()):  # noqa: B008
        held = {"job": self.holding} if self._source(login) is self.pool.n1 else {}
        return self._ask(self._source(login), FindOpener(self.socket(login), held, {*held}, question))

    def connected(self, login, sent, sessions):
        found = self._ask(self.pool.n2, FindConnected(login.connection, sent, [pid for pid, *_ in sessions]))
        return [session for session in sessions if session[0] in found]

    def joinable(self):
        return {*self._ask(self.pool.n1, FindJoinable(self.holding, USERS["alice"], [self.holding])).servers_since}

    def _in_job(self, line):
        self.pool.n1.run(f"cat >{self.job.dir}/orders", user="alice", input=f"{line}\n")

    def _source(self, login):
        return self.pool.workers[int(login.connection.split()[0][-1]) - 1]

    def _pid(self, host, tag):
        return self._pid_of(host, wait_for(lambda: sleepers(host, tag), f"sleep {tag}")[0].pid)

    def _pid_of(self, host, number):
        return Pid(number, int(host.read(f"/proc/{number}/stat").rpartition(") ")[2].split()[19]))

    def _ask(self, host, request):
        done = host.run(f"python3 - {b64encode(pickle.dumps(request, 4)).decode()}", input=ASK)
        return pickle.loads(b64decode(done.stdout))


@pytest.fixture
def stage(tethered):
    add_ssh_tools(tethered)
    tethered.head.run("rm -f /home/*/control-*")
    return Stage(tethered)
