"""Cases F7 and F9, with processes that really are stuck in the kernel."""

import contextlib

import pytest

from harness import wait_for
from scenes import (
    ON_NODE_0,
    UNTIL_TOLD,
    census,
    configure,
    daemon_pid,
    in_cgroups_of_ours,
    journal,
    leave_on,
    new_tag,
    restart_daemon,
    sleepers,
    slot_value,
    tell,
    wait_census,
    wait_event,
)

pytestmark = pytest.mark.usually_on("forky")

# Answers everything but reads. A request that the server has taken cannot be interrupted, even by SIGKILL.
TAR_PIT = """
import os, stat, pyfuse3, trio

class TarPit(pyfuse3.Operations):
    async def getattr(self, inode, ctx=None):
        entry = pyfuse3.EntryAttributes()
        entry.st_ino, entry.st_size = inode, 1 << 20
        entry.st_mode = (stat.S_IFDIR if inode == pyfuse3.ROOT_INODE else stat.S_IFREG) | 0o755
        return entry

    async def lookup(self, parent, name, ctx=None):
        return await self.getattr(2)

    async def open(self, inode, flags, ctx):
        return pyfuse3.FileInfo(fh=inode)

    async def read(self, handle, offset, size):
        await trio.sleep_forever()

    async def statfs(self, ctx):
        await trio.sleep_forever()

os.makedirs("/mnt/pit", exist_ok=True)
pyfuse3.init(TarPit(), "/mnt/pit", {"allow_other"})
print("mounted", flush=True)
trio.run(pyfuse3.main)
"""


@contextlib.contextmanager
def tar_pit(host):
    host.write("/var/tmp/pit.py", TAR_PIT)
    server = host.start("exec python3 /var/tmp/pit.py")
    try:
        assert server.stdout.readline() == "mounted\n"
        yield
    finally:
        server.kill()
        host.run("umount --lazy /mnt/pit", check=False)


def test_f7_an_unkillable_process_withholds_its_slot_until_it_is_gone(tethered):
    pool, slot = tethered, {"requirements": "SlotID == 2"}
    with tar_pit(pool.n2):
        script = f"ssh n2 'stat -f /mnt/pit </dev/null >/dev/null 2>&1 &'\n{UNTIL_TOLD}"
        job = pool.submit(script, nodes=["n2"], job_max_vacate_time=1, **slot)
        wait_for(lambda: [p for p in in_cgroups_of_ours(pool.n2) if p.args.startswith("stat")], "the stuck process")
        tell(job)
        wait_for(lambda: slot_value(pool, pool.n2, "SlotID", "Start =?= false") == ["2"], "the slot to be withheld")
        problem = f"job {job.id} left a process that cannot be killed"
        wait_for(lambda: problem in slot_value(pool, pool.n2, "TetherProblem"), "the slot ad to say why")
        pool.n2.run("condor_vacate -fast", check=False)
        blocked = pool.submit("true", user="bob", on="n2", **slot)
        assert pool.submit("true", user="bob", on="n2").wait_done()["ExitCode"] == 0
        assert (blocked.ad()["JobStatus"], blocked.ad().get("NumJobStarts", 0)) == (1, 0)
    assert blocked.wait_done(60)["ExitCode"] == 0
    assert journal(pool.n2, job, "unkillable")[0]["processes"][0]["command"] == "stat -f /mnt/pit"


@pytest.mark.suites("forky")
def test_the_prepare_hook_sends_a_job_back_from_a_slot_that_cannot_be_cleaned(tethered):
    pool, slot = tethered, {"requirements": "SlotID == 2"}
    # As if the slot had been matched before the startd heard that it is withheld.
    configure([pool.n2], "STARTD.START = true")
    with tar_pit(pool.n2):
        script = f"ssh n2 'stat -f /mnt/pit </dev/null >/dev/null 2>&1 &'\n{UNTIL_TOLD}"
        job = pool.submit(script, nodes=["n2"], job_max_vacate_time=1, **slot)
        wait_for(lambda: [p for p in in_cgroups_of_ours(pool.n2) if p.args.startswith("stat")], "the stuck process")
        tell(job)
        wait_for(lambda: journal(pool.n2, job, "unkillable"), "the process to be given up on")
        pool.n2.run("condor_vacate -fast", check=False)
        refused = pool.submit("true", user="bob", on="n2", **slot)
        wait_for(lambda: "cannot be made clean" in refused.log(), "the refusal")
        assert refused.ad()["JobStatus"] != 5


def test_f9_a_hung_read_of_one_process_holds_up_no_other_login_or_cleanup(tethered, bystander):
    """The daemon wants the command line of the job's process, and the environment of the one outside."""
    pool, inside, outside, tag = tethered, new_tag(), new_tag(), new_tag()
    configure([pool.n2], "TETHER_SWEEP_INTERVAL = 1")
    pool.n2.start(f"exec sleep {outside}", user="alice")
    script = f"{leave_on(['n2'], inside)}\nuntil [ -e more ]; do sleep 0.1; done\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}"
    job = pool.submit(ON_NODE_0 + script, nodes=["n1", "n2"])
    wait_census(pool, inside, {"n2": 1})
    doomed, spared = sleepers(pool.n2, inside)[0].pid, sleepers(pool.n2, outside)[0].pid
    with tar_pit(pool.n2):
        pool.n2.run(
            f"mount --bind /mnt/pit/file /proc/{doomed}/cmdline; mount --bind /mnt/pit/file /proc/{spared}/environ"
        )
        assert "[sleep]" in pool.n2.run("condor-tether ps").stdout
        tell(job, "more")
        wait_for(lambda: f"sleep {tag}" in pool.n2.run("condor-tether ps").stdout, "the next login")
        tell(job)
        wait_event(pool.n1, job, "usage")
        assert pool.n2.run(f"ls -l /proc/{daemon_pid(pool.n2)}/fd | grep -c environ").stdout == "1\n"
        assert not in_cgroups_of_ours(pool.n2)
    assert census(pool, outside) == {"n2": 1}


# The daemon's lookup of bob hangs, and sshd's does not.
HANGING_NSS = r"""
#include <nss.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>
extern char *program_invocation_name;
enum nss_status _nss_hang_getpwnam_r(const char *name, struct passwd *entry, char *buffer, size_t size, int *error) {
    if (!strcmp(name, "bob") && strstr(program_invocation_name, "python")) sleep(3600);
    return NSS_STATUS_NOTFOUND;
}
"""


def test_f9_a_hung_user_lookup_holds_up_nobody_else(tethered):
    pool, tag = tethered, new_tag()
    pool.n2.run("gcc -shared -fPIC -x c -o /usr/lib/libnss_hang.so.2 -", input=HANGING_NSS)
    pool.n2.run("sed -i.orig 's/^passwd: */&hang /' /etc/nsswitch.conf")
    try:
        restart_daemon(pool.n2, "TERM")
        assert pool.n1.run("ssh n2 whoami", user="bob").stdout == "bob\n"
        assert "hrtimer_nanosleep" in pool.n2.run(f"cat /proc/{daemon_pid(pool.n2)}/task/*/wchan").stdout
        job = pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
        wait_census(pool, tag, {"n2": 1})
        tell(job)
        wait_census(pool, tag, {})
    finally:
        pool.n2.run("mv /etc/nsswitch.conf.orig /etc/nsswitch.conf")
        restart_daemon(pool.n2, "TERM")
