"""The Debian package under running jobs: rolled out and upgraded by Ansible, purged, and installed by Puppet."""

import hashlib
import json
import re
import shutil
import subprocess

import pytest

from harness import in_parallel, wait_for, wheel
from harness.cache import CHECKOUT
from harness.layers import layer_of
from harness.packages import last_release, this_release
from scenes import (
    UNTIL_TOLD,
    census,
    daemon_pid,
    finish,
    new_tag,
    report,
    stays,
    tell,
    wait_census,
    with_ranks,
)
from upgrade_scenes import log_in_unless_sshd_reloads, upgrade_node_by_node

pytestmark = pytest.mark.suites("trixie")

LIBEXEC = "/usr/libexec/condor/tether"
SHARED = "/home/site"  # every host sees it
KNOBS_FILE = "/etc/condor/config.d/98-tether-knobs.conf"
CONFIG_FILES = "find /etc/pam.d /etc/condor /etc/ssh -type f -exec md5sum {} + | sort"
STATE = f"{CONFIG_FILES}; dpkg-query -W condor-tether; ls /var/cache/condor-tether; pgrep -f 'tether/[d]aemon'; true"
LEFT = f"ls -d {LIBEXEC}* /usr/lib/python3/dist-packages/condor_tether* /var/{{log,lib,cache}}/condor-tether; true"
KNOBS = {"TETHER_KILL_GRACE": "2 * 1", "TETHER_EXEMPT_USERS": ["bob", "nobody"], "TETHER_REMOVE_IPC": True}
ANSIBLE_CFG = """[defaults]
inventory = inventory
interpreter_python = /usr/bin/python3
[ssh_connection]
pipelining = true
"""
# The hosts' only repository is the site's own.
APT_CONF = f'Dir::Etc::SourceList "{SHARED}/sources.list";\nDir::State::Lists "/var/tmp/lists";\n'


@pytest.fixture(scope="session")
def materials():
    """Named before `pool`, so that what is not yet built is built before a pool is taken."""
    return in_parallel(lambda make: make(), [this_release, last_release, lambda: layer_of("managers")])


@pytest.fixture
def bare(materials, stock):
    """Workers with no condor-tether, and a repository that has it."""
    this, last, managers = materials
    shared = stock.outside(SHARED)
    for name in ("ansible", "puppet"):
        shutil.copytree(CHECKOUT / "packaging" / name, shared / name)
    shutil.copy(next((this / "dist").glob("*.deb")), shared / "this.deb")
    (shared / "Packages").write_text(index_of(shared / "this.deb"))
    shutil.copy(next((last / "dist").glob("*.deb")), shared / "last.deb")
    (shared / "ansible/ansible.cfg").write_text(ANSIBLE_CFG)
    (shared / "ansible/inventory").write_text("[workers]\nn[1:3] ansible_become=false\n")
    (shared / "sources.list").write_text(f"deb [trusted=yes] file:{SHARED} ./\n")
    subprocess.run(["cp", "-al", managers / "usr", shared], check=True)
    subprocess.run(["chmod", "go+rX", shared, shared / "Packages", *shared.glob("*.*")], check=True)

    def prepare(host):
        host.write("/etc/apt/apt.conf.d/99site", APT_CONF)
        host.run("mkdir -p /var/tmp/lists/partial; apt-get update")
        host.run("pip uninstall -y condor-tether; rm -rf /usr/local/libexec/condor-tether")

    try:
        in_parallel(prepare, stock.workers)
        yield stock.workers
    finally:
        stock.reset()
        stock.each(
            f"""dpkg --purge condor-tether; rm -rf {LIBEXEC} {KNOBS_FILE} /etc/apt/apt.conf.d/99site
            pip install --no-deps /var/tmp/{wheel().name}"""
        )
        shutil.rmtree(shared)


def add_managers(host, without):
    """Of Ansible and Puppet, only what the host needs, since copying is slow."""
    excluded = " ".join(f"--exclude='{name}'" for name in ["ansible_test", *without.split()])
    host.run(f"tar -C {SHARED} {excluded} -c usr | tar -C / -x --skip-old-files")


def add_ansible(pool):
    add_managers(pool.head, without="ruby puppet")
    in_parallel(lambda host: add_managers(host, without="ansible* ruby puppet"), pool.workers)  # for python3-apt


def index_of(deb):
    fields, content = subprocess.check_output(["dpkg-deb", "--field", deb], text=True), deb.read_bytes()
    return f"{fields}Filename: ./{deb.name}\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"


def roll_out(pool, options="", fails=False, **variables):
    """What the playbook printed, and how many tasks changed each worker that it came to."""
    variables = {"batches": [1, 2], "knobs": KNOBS, **variables}
    extra = json.dumps({f"condor_tether_{name}": value for name, value in variables.items()})
    line = f"cd {SHARED}/ansible; cat >extra.json; ansible-playbook rollout.yml -e @extra.json {options} 2>&1"
    done = pool.head.run(line, input=extra, check=False, timeout=300)
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout, {name: int(n) for name, n in re.findall(r"^(n\d) +: ok=\d+ +changed=(\d+)", done.stdout, re.M)}


def on_workers(pool, line):
    return [done.stdout for done in pool.each(line)]


def modes(pool):
    return in_parallel(lambda host: report(host, "status")["mode"], pool.workers)


def test_roll_out_and_purge_while_jobs_run(bare, pool, request):
    add_ansible(pool)
    stock_files, untouched = on_workers(pool, CONFIG_FILES), on_workers(pool, STATE)
    early = pool.submit(UNTIL_TOLD, on="n2")
    early.wait_running()

    # From the site's repository, in audit mode.
    _, foreseen = roll_out(pool, "--check --limit n1")
    assert on_workers(pool, STATE) == untouched
    _, changed = roll_out(pool)
    assert (foreseen, changed) == ({"n1": 2}, {"n1": 2, "n2": 2, "n3": 2})
    assert modes(pool) == ["audit"] * 3
    assert pool.n3.run("condor_config_val TETHER_EXEMPT_USERS").stdout == "bob, nobody\n"
    request.getfixturevalue("bystander")
    audited, leaked = with_ranks(pool, ["n2", "n3"], on="n1")
    tell(audited)
    audited.wait_done()
    staying, stayers = with_ranks(pool, ["n2", "n3"], on="n1")
    assert census(pool, leaked) == {"n2": 1, "n3": 1}

    # A failing doctor keeps its own worker and all later ones from enforcing.
    pool.block_port("n1", 296)
    said, changed = roll_out(pool, fails=True, mode="enforce", batches=1)
    pool.heal()
    assert "the daemon on n1.pool.test cannot be reached" in said
    assert (changed, modes(pool)) == ({"n1": 1, "n2": 0}, ["enforce", "audit", "audit"])

    before = on_workers(pool, STATE)
    said, foreseen = roll_out(pool, "--check -v", mode="enforce", batches=3)
    assert "Enforcing would end 1 process" in said
    assert (foreseen, on_workers(pool, STATE)) == ({"n1": 0, "n2": 1, "n3": 1}, before)
    assert roll_out(pool, mode="enforce", batches=3)[1] == foreseen
    wait_census(pool, leaked, {})

    # A knob that would spare nobody is taken back.
    before = on_workers(pool, STATE)
    said, changed = roll_out(pool, fails=True, knobs={"TETHER_EXEMPT_USERS": "bobb"})
    assert "names bobb, who is not known here" in said
    assert ([*changed], on_workers(pool, STATE)) == (["n1"], before)

    # A purge ends nothing, and leaves only what a running starter needs.
    purged = on_workers(pool, f"rm {KNOBS_FILE}; apt-get purge condor-tether")
    assert ["Kept the wrapper" in said for said in purged] == [True, True, False]
    assert on_workers(pool, CONFIG_FILES) == stock_files
    assert on_workers(pool, LEFT) == [f"{LIBEXEC}\n/var/lib/condor-tether\n"] * 2 + [""]
    assert not any(map(daemon_pid, bare))
    assert pool.n1.run(f"{LIBEXEC}/wrapper /usr/bin/ssh n3 echo on", user="alice").stdout == "on\n"
    stays(pool, stayers, {"n2": 1, "n3": 1}, 0.3)
    for job in (early, staying):
        tell(job)
        ad = job.wait_done()
        assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 1)


def test_an_upgrade_from_the_last_release_node_by_node_while_jobs_run(bare, pool, request):
    """From a file, with a new knob, under a job that keeps logging in."""
    wanted = {"files": [f"{SHARED}/this.deb"], "knobs": {"TETHER_KILL_GRACE": 1}, "mode": "enforce"}

    def upgrade(host):
        assert roll_out(pool, f"--limit {host.name}", **wanted)[1] == {host.name: 3}
        assert json.loads(host.read("/run/condor-tether/settings.json"))["settings"]["kill_grace"] == 1

    add_ansible(pool)
    # The old daemon need not read a later one's state.
    pool.each(f"rm -rf /run/condor-tether; dpkg --install {SHARED}/last.deb && condor-tether setup --mode enforce")
    request.getfixturevalue("bystander")
    tag = new_tag()
    login = log_in_unless_sshd_reloads("n2", tag)
    busy = pool.submit(f"until [ -e finish ]; do {login} || exit; sleep 1; done", on="n1")
    wait_for(lambda: census(pool, tag), "the logins to begin")
    upgrade_node_by_node(pool, bare, upgrade)
    tell(busy)
    assert busy.wait_done()["ExitCode"] == 0
    wait_census(pool, tag, {})

    before = on_workers(pool, STATE)
    assert roll_out(pool, **wanted, batches=3)[1] == {"n1": 0, "n2": 0, "n3": 0}
    assert on_workers(pool, STATE) == before


def test_puppet_installs_and_enforces_and_then_changes_nothing(bare, pool):
    add_managers(pool.n3, without="ansible*")
    pool.n3.run("mkdir -p /etc/puppet /var/{cache,lib,log}/puppet")
    # Puppet's exit status is 2 after changes, and 0 with none.
    apply = (
        f"sed \"s/^\\$mode = 'audit'/\\$mode = 'enforce'/\" {SHARED}/puppet/*.pp | puppet apply --detailed-exitcodes"
    )
    for status in (2, 0):
        done = pool.n3.run(apply, check=False, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
    pool.n3.run("condor-tether doctor")
    assert json.loads(pool.n3.read("/run/condor-tether/settings.json"))["settings"]["kill_grace"] == 10
    finish(pool, *with_ranks(pool, ["n3"], on="n3"))
