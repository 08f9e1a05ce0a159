"""The RPM, built by rpmbuild and installed, upgraded and removed by rpm on workers that run jobs."""

import pytest

from condor_tether import __version__
from harness import in_parallel, wait_for, wheel
from harness.wheels import released_sources, sources
from scenes import sleepers, tell
from upgrade_scenes import log_in_unless_sshd_reloads, upgrade_node_by_node

pytestmark = pytest.mark.suites("trixie")

LIBEXEC = "/usr/libexec/condor/tether"
BUILD = "/home/rpm"  # every host sees it
CONFIG_FILES = "find /etc/pam.d /etc/condor /etc/ssh -type f -exec md5sum {} + | sort"
RPM = "rpm --nodeps"  # Debian's packages are not in its database


@pytest.fixture
def packaged(stock):
    """The workers with no condor-tether, and the released version and this one built on the head."""

    def build(version):
        tar = sources() if version == "new" else released_sources()
        unpack = f"mkdir -p {BUILD}/{version}; cd {BUILD}/{version}; tar -x"
        stock.head.run(f"set -e; {unpack}; packaging/rpm/build", input=tar, timeout=300)

    try:
        in_parallel(build, ["released", "new"])
        # The released daemon need not read a later one's state.
        stock.each("pip uninstall -y condor-tether; rm -rf /run/condor-tether")
        yield stock.workers
    finally:
        stock.reset()
        stock.each(f"rpm -e condor-tether; rm -rf {LIBEXEC} {BUILD}; pip install --no-deps /var/tmp/{wheel().name}")


def ranks(pool, name):
    return [(host.name, process.pid) for host in pool.workers for process in sleepers(host, name)]


def start_ranks(pool, name, on="n1"):
    """A job whose two MPI ranks, on the other two workers, each leave a detached process there."""
    others = ",".join(host.name for host in pool.workers if host.name != on)
    job = pool.submit(
        f"""mpirun.openmpi --host {others} rank-openmpi 'setsid sleep {name} </dev/null >/dev/null 2>&1 &'
        until [ -e go ]; do sleep 0.1; done""",
        on=on,
    )
    wait_for(lambda: len(ranks(pool, name)) == 2, f"the ranks of {job}")
    return job


def test_install_upgrade_and_remove_while_jobs_run(pool, packaged):
    """n1 and n2 come from the released package, and n3 starts with this one."""

    def on(hosts, line):
        return [done.stdout + done.stderr for done in in_parallel(lambda host: host.run(line), hosts)]

    old, package = [pool.n1, pool.n2], f"{BUILD}/new/dist/*.$(uname -m).rpm"
    lint = pool.head.run(f"cd {BUILD}/new; rpmlint --strict -c packaging/rpm/rpmlint.toml dist/*.rpm")
    assert "3 packages and 0 specfiles checked; 0 errors, 0 warnings" in lint.stdout

    before = on(packaged, CONFIG_FILES)
    on(old, f"{RPM} -i {BUILD}/released/dist/*.$(uname -m).rpm")
    pool.n3.run(f"{RPM} -i {package}")
    assert on(packaged, CONFIG_FILES) == before
    on(packaged, "condor-tether setup --mode enforce && condor-tether doctor && test ! -e /usr/local/libexec/condor-*")
    removed, finishing = start_ranks(pool, 601, on="n2"), start_ranks(pool, 602)
    alive = ranks(pool, 601), ranks(pool, 602)
    login = log_in_unless_sshd_reloads("n1", 603)
    busy = pool.submit(f"until [ -e finish ]; do {login} || exit; sleep 0.5; done", on="n2")
    wait_for(lambda: ranks(pool, 603), "the logins to begin")

    pool.n1.run("touch /etc/condor/tether-no-sessions")
    upgrade_node_by_node(pool, old, lambda host: host.run(f"{RPM} -U {package}"))
    pool.n1.run("test ! -e /etc/ssh/sshrc && condor-tether setup --check && condor-tether setup --sessions")
    on(old, "condor-tether setup --check")
    for report in on(old, "condor-tether doctor --json"):  # which fails on an old daemon
        assert f"condor-tether {__version__}," in report
        assert "each ssh session is covered" in report
    logins = len(ranks(pool, 603))
    wait_for(lambda: len(ranks(pool, 603)) > logins + 1, "more logins")
    assert (ranks(pool, 601), ranks(pool, 602)) == alive

    # No login failed or was missed, and the new daemons know whose the ranks are.
    tell(busy)
    assert busy.wait_done()["ExitCode"] == 0
    removed.remove()
    later = start_ranks(pool, 604)
    later.remove()
    wait_for(lambda: not any(ranks(pool, name) for name in (601, 603, 604)), "the ended jobs' ranks to end")

    assert ["Kept the wrapper" in said for said in on(packaged, "rpm -e condor-tether")] == [True, False, False]
    assert on(packaged, CONFIG_FILES) == before
    assert not [p for host in packaged for p in host.processes() if "tether/daemon" in p.args]
    assert pool.n1.run(f"{LIBEXEC}/wrapper /bin/echo on", user="alice").stdout == "on\n"
    assert pool.n2.run(f"ls -d {LIBEXEC}* /usr/lib/python3/dist-packages/condor_tether*", check=False).stdout == ""
    pool.n1.run("ssh n2 true", user="alice")
    assert ranks(pool, 602) == alive[1]
    (finishing.path / "go").touch()
    ad = finishing.wait_done()
    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 1)
