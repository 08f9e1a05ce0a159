"""The RPM, built by rpmbuild and installed, upgraded and removed by rpm on workers that run jobs."""

import json
import subprocess

import pytest

from condor_tether import __version__
from harness import USERS, in_parallel, wait_for, wheel
from harness.cache import CHECKOUT

pytestmark = pytest.mark.suites("trixie")

LIBEXEC = "/usr/libexec/condor/tether"
BUILD = "/home/rpm"  # every host sees it
CONFIG_FILES = "find /etc/pam.d /etc/condor -type f -exec md5sum {} + | sort"
RPM = "rpm --nodeps"  # Debian's packages are not in its database
NEXT = "99.0"


@pytest.fixture
def packaged(stock):
    """The workers n1 and n2 with no condor-tether, and this version and the next built on the head."""
    sources = ["README.md", "condor_config.d", "docs", "hooks", "packaging", "pylib", "pyproject.toml", "setup.cfg"]
    tar = subprocess.run(["tar", "-c", *sources], cwd=CHECKOUT, capture_output=True, check=True).stdout
    bump = f"""sed -i '/^__version__\\|^Version:/s/{__version__}/{NEXT}/' pylib/*/__init__.py packaging/rpm/*.spec"""

    def build(version):
        folder = f"{BUILD}/{version}"
        change = bump if version == NEXT else ""
        stock.head.run(f"set -e; mkdir -p {folder}; cd {folder}; tar -x\n{change}\npackaging/rpm/build", input=tar)

    workers = [stock.n1, stock.n2]
    try:
        in_parallel(build, [__version__, NEXT])
        in_parallel(lambda host: host.run("pip uninstall -y condor-tether"), workers)
        yield workers
    finally:
        stock.reset()
        restore = f"rpm -e condor-tether; rm -rf {LIBEXEC} {BUILD}; pip install --no-deps /var/tmp/{wheel().name}"
        in_parallel(lambda host: host.run(restore), workers)


def ranks(host, name):
    return [p.pid for p in host.processes() if p.uid == USERS["alice"] and p.args == f"sleep {name}"]


def start_ranks(pool, name):
    """A job on n1 whose two MPI ranks on n2 each leave a detached process there."""
    job = pool.submit(
        f"""mpirun.openmpi --host n2:2 rank-openmpi 'setsid sleep {name} </dev/null >/dev/null 2>&1 &'
        until [ -e go ]; do sleep 0.1; done""",
        on="n1",
    )
    wait_for(lambda: len(ranks(pool.n2, name)) == 2, f"the ranks of {job}")
    return job


def test_install_upgrade_and_remove_while_jobs_run(pool, packaged):
    def on_workers(line):
        return [done.stdout + done.stderr for done in in_parallel(lambda host: host.run(line), packaged)]

    lint = pool.head.run(f"cd {BUILD}/{__version__}; rpmlint --strict -c packaging/rpm/rpmlint.toml dist/*.rpm")
    assert "2 packages and 0 specfiles checked; 0 errors, 0 warnings" in lint.stdout

    before = on_workers(CONFIG_FILES)
    on_workers(f"{RPM} -i {BUILD}/{__version__}/dist/*.noarch.rpm")
    assert on_workers(CONFIG_FILES) == before
    on_workers("condor-tether setup --mode enforce && condor-tether doctor && test ! -e /usr/local/libexec/condor-*")
    removed, finishing = start_ranks(pool, 601), start_ranks(pool, 602)
    alive = ranks(pool.n2, 601) + ranks(pool.n2, 602)

    set_up = on_workers(CONFIG_FILES)
    on_workers(f"{RPM} -U {BUILD}/{NEXT}/dist/*.noarch.rpm")
    assert on_workers(CONFIG_FILES) == set_up
    for report in map(json.loads, on_workers("condor-tether doctor --json")):  # which fails on an old daemon
        assert f"condor-tether {NEXT}," in report["findings"][0]["text"]
    assert ranks(pool.n2, 601) + ranks(pool.n2, 602) == alive

    # The new daemons know whose the ranks are.
    removed.remove()
    wait_for(lambda: not ranks(pool.n2, 601), "the removed job's ranks to end")

    assert ["Kept the wrapper" in said for said in on_workers("rpm -e condor-tether")] == [True, False]
    assert on_workers(CONFIG_FILES) == before
    assert not [p for host in packaged for p in host.processes() if "tether/daemon" in p.args]
    assert pool.n1.run(f"{LIBEXEC}/wrapper /bin/echo on", user="alice").stdout == "on\n"
    assert pool.n2.run(f"ls -d {LIBEXEC}* /usr/lib/python3/dist-packages/condor_tether*", check=False).stdout == ""
    pool.n1.run("ssh n2 true", user="alice")
    assert ranks(pool.n2, 602) == alive[2:]
    (finishing.path / "go").touch()
    ad = finishing.wait_done()
    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 1)
