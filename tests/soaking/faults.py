"""What is done to the pool while the jobs run. Each method is one fault."""

import time
from collections import Counter
from shlex import quote

from harness import USERS, in_parallel, wait_for
from scenes import STATE, daemon_pid, detach, wait_daemon

from .jobs import PATIENCE, began

# How often each comes. A stop and a drain evict all jobs of a node.
WEIGHTS = {
    **{"starter": 8, "link": 3, "daemon": 3, "descriptors": 3, "damage": 2, "stop": 1, "drain": 1},
    **{"sharing": 4, "borrowing": 6},
}
DAMAGE = ("truncate -s 0", "truncate -s 20", "shred -n 1", "rm")


class Faults:
    def __init__(self, pool, random, witness, tag):
        """The witness's daemon is never restarted. `tag` is that of the bystanders."""
        self._pool, self._random, self._tag = pool, random, tag
        self._victims = [host for host in pool.workers if host is not witness]
        self.counts = Counter()
        self.done = []  # when, and what
        self.evictions = []  # the host's name, and from when to when

    def do_one(self):
        [name] = self._random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        anywhere = name in ("starter", "link", "sharing", "borrowing", "drain")
        host, start = self._random.choice(self._pool.workers if anywhere else self._victims), time.time()
        getattr(self, name)(host)
        self.counts[name] += 1
        self.done.append((start, f"fault {name} on {host.name}, for {time.time() - start:.1f} s"))
        if name in ("stop", "drain"):
            self.evictions.append((host.name, start, time.time()))

    def starter(self, host):
        if pids := host.condor_pids("condor_starter"):
            host.run(f"kill -KILL {self._random.choice(pids)}", check=False)

    def link(self, host):
        self._pool.cut(host)
        time.sleep(self._random.uniform(0.2, 2.5))
        self._pool.heal()

    def daemon(self, host, first="true"):
        pid = daemon_pid(host)
        host.run(f"kill -STOP {pid}; {first}; kill -KILL {pid}")
        wait_daemon(host, other_than=pid, timeout=60)

    def damage(self, host):
        self.daemon(host, f"find {STATE} -type f -exec {self._random.choice(DAMAGE)} {{}} +")

    def descriptors(self, host):
        limit = f"prlimit --pid {daemon_pid(host)} --nofile"
        usual = f"usual=$({limit} --noheadings --raw --output SOFT)"
        host.run(f"{usual}; {limit}=3:; sleep {self._random.uniform(0.2, 2):.1f}; {limit}=$usual:")

    def sharing(self, host):
        """A person leaves a process over the master that her jobs open, and over her own, which her arrays use."""
        user, target = self._random.choice(sorted(USERS)), self._random.choice(self._pool.workers).name
        options = "-o ControlMaster=auto -o ControlPersist=2 -o ControlPath=~/soak/master-%l-%h"
        self._leave(host, user, f"{options} {target}", "shared master")
        self._leave(host, user, f"-S ~/soak/owners-%l-%h {target}", "master of their own")

    def borrowing(self, _):
        """People leave a process through each tunnel, and each master behind a proxy, that a job has just opened."""

        def through(socket):
            user, (_, what, host, _) = socket.parts[-3], socket.name.split(".")
            inside = f"soak/{socket.name}"
            ways = {
                "master": f"-S {inside} -o ProxyCommand=false",
                "tunnel": f"-o 'ProxyCommand socat - UNIX:{inside}'",
            }
            # The way decides where it leads, whatever the name.
            self._leave(self._pool.host(host), user, f"{ways[what]} anywhere", f"job's {what}")

        sockets = self._pool.outside("/home").glob("*/soak/way.*")
        in_parallel(through, [it for it in sockets if began(it.suffix[1:]) > time.time() - 10])

    def _leave(self, host, user, arguments, way):
        # If the connection dies meanwhile, only the far end knows whether the process has started.
        line = f"{detach(self._tag)} echo {quote(way)} >>soak/bystanders"
        host.run(f"ssh -n {arguments} {quote(line)} >/dev/null 2>&1", user=user, check=False)

    def stop(self, host):
        host.run(f"kill -{self._random.choice(['TERM', 'QUIT'])} {min(host.condor_pids('condor_master'))}")
        wait_for(lambda: not host.condor_pids("condor_master"), f"HTCondor on {host.name} to stop", PATIENCE)
        host.start_condor()
        wait_daemon(host, timeout=60)
        wait_for(host.slots, f"the startd of {host.name}", PATIENCE)

    def drain(self, host):
        """With -resume-on-completion, the startd would take no jobs until its next update, minutes later."""

        def is_taken(line):
            """A busy startd may carry out a request whose sender has given up."""
            done = self._pool.head.run(line, check=False, timeout=PATIENCE)
            return done.returncode == 0 or "already in progress" in done.stdout + done.stderr

        def order(option):
            line = f"condor_drain {option} {host.fqdn}"
            wait_for(lambda: is_taken(line), f"`{line}` to succeed", PATIENCE)

        order("-fast")
        wait_for(lambda: not host.condor_pids("condor_starter"), f"{host.name} to drain", PATIENCE)
        time.sleep(2)
        order("-cancel")
