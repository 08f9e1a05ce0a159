"""Installing, setting up and undoing on a worker whose HTCondor keeps running."""

import json

import pytest

from harness import wait_for, wheel
from harness.wheels import sources
from scenes import configure, finish, with_ranks

PAM = "/etc/pam.d/sshd"
CONFIG = "/etc/condor/config.d"
LIBEXEC = "/usr/local/libexec/condor-tether"
# What is there, of which kind, whose, with which mode and which content.
FILES = "find /etc /usr/local/libexec -printf '%p %y %u %g %m %l\\n' -type f -exec md5sum {} + | sort"
UNTIL_TOLD = 'echo "$CONDOR_TETHER_RUN" >marker.new; mv marker.new marker; until [ -e go ]; do sleep 0.1; done'


@pytest.fixture
def worker(installed):
    """n1, set up or not. Its PAM file and the site's config are put back afterwards."""
    host = installed.n1
    host.run(f"cp -a {PAM} /var/tmp/sshd.pam")
    yield host
    host.run(f"""
        rm {PAM}; grep -v pam_tether /var/tmp/sshd.pam >{PAM}; chmod 644 {PAM}
        rm -f {CONFIG}/*-site.conf /etc/pam.d/sshd.real /home/alice/.pam_environment
        [ ! -e {CONFIG}/99-tether.conf ] || condor-tether setup --mode enforce
    """)


def status(host):
    return json.loads(host.run("condor-tether status --json", check=False).stdout)


def test_two_commands_install_it_and_undo_leaves_every_file_as_it_was(installed, worker):
    worker.run("condor-tether setup --undo && pip uninstall -y condor-tether")
    # As an administrator may keep it: behind a symlink, private to a group, and with no final newline.
    worker.run(f'printf %s "$(cat {PAM})" >{PAM}.real; chmod 640 {PAM}.real; chgrp bob {PAM}.real')
    worker.run(f"ln -sf sshd.real {PAM}")
    before = worker.run(FILES).stdout
    condor = worker.condor_pids("condor_master") + worker.condor_pids("condor_startd")

    worker.run(f"pip install --no-deps /var/tmp/{wheel().name}")
    assert "+session [perm_denied=die default=ignore]" in worker.run("condor-tether setup --dry-run").stdout
    assert worker.run("condor-tether setup --check", check=False).returncode == 1
    assert "only root" in worker.run("condor-tether setup", user="alice", check=False).stderr
    assert worker.run(FILES).stdout == before

    worker.run("umask 077; condor-tether setup --mode enforce")
    job = installed.submit(UNTIL_TOLD, on=worker)
    worker.run("condor-tether doctor")
    assert job.wait_file("marker").strip()
    daemon, set_up = status(worker)["pid"], worker.run(FILES).stdout
    worker.run("condor-tether setup --check && condor-tether setup")
    assert (status(worker)["pid"], status(worker)["mode"], worker.run(FILES).stdout) == (daemon, "enforce", set_up)

    assert "for 1 running job" in worker.run("condor-tether setup --undo").stdout
    assert daemon not in [process.pid for process in worker.processes() if process.state != "Z"]
    # The job's starter may yet run these.
    assert worker.run(f"{LIBEXEC}/wrapper /bin/echo on && {LIBEXEC}/update", user="alice").stdout == "on\n"
    installed.n2.run("ssh n1 true", user="alice")
    (job.path / "go").touch()
    ad = job.wait_done()
    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 1)

    wait_for(lambda: not worker.condor_pids("condor_starter"), "the starter to exit")
    worker.run("condor-tether setup --undo")
    assert worker.run(FILES).stdout == before
    assert worker.condor_pids("condor_master") + worker.condor_pids("condor_startd") == condor


@pytest.mark.usually_on("trixie")
def test_an_upgrade_from_a_git_url_restarts_the_daemon(installed, worker):
    worker.run("condor-tether setup --mode enforce")
    try:
        worker.run(
            """set -e; mkdir /var/tmp/source; cd /var/tmp/source; tar -x --no-same-owner
            sed -i 's/^__version__ = .*/__version__ = "99.0"/' pylib/condor_tether/__init__.py
            git init -q; git add .; git -c user.name=test -c user.email=test@pool.test commit -qm test; cd /
            pip install --no-deps --no-build-isolation git+file:///var/tmp/source; rm -r /var/tmp/source""",
            input=sources(),
        )
        assert "but 99.0 is installed" in worker.run("condor-tether doctor", check=False).stdout
        worker.run("condor-tether setup && condor-tether doctor")
        assert status(worker)["version"] == "99.0"
        finish(installed, *with_ranks(installed, ["n1"], on=worker))
    finally:
        worker.run(f"rm -rf /var/tmp/source; pip install --no-deps /var/tmp/{wheel().name}")


@pytest.mark.usually_on("forky")
def test_a_module_that_is_missing_or_damaged_denies_no_login_and_is_found_and_mended(installed, worker):
    module = f"{LIBEXEC}/pam_tether.so"
    worker.run("condor-tether setup --mode enforce")
    for damage, finding in {
        f"rm {module}": "lacks pam_tether.so",
        f"echo junk >{module}": f"sshd cannot load {module}",
    }.items():
        worker.run(damage)
        for user in ("alice", "root"):
            assert installed.head.run("ssh n1 echo in", user=user).stdout == "in\n"
        doctor = worker.run("condor-tether doctor", check=False)
        assert (doctor.returncode, finding in doctor.stdout) == (1, True), doctor.stdout
    # sshd maps the module, so it must be replaced and never written to.
    inode = worker.run(f"stat -c %i {module}").stdout
    worker.run("condor-tether setup && condor-tether doctor")
    assert worker.run(f"stat -c %i {module}").stdout != inode


@pytest.mark.usually_on("trixie")
def test_code_that_another_user_or_a_group_can_change_is_refused(worker):
    worker.run("condor-tether setup")
    package = worker.run("python3 -I -c 'import condor_tether as it; print(*it.__path__)'").stdout.strip()
    for damage, repair, path in [
        ("chmod g+w", "chmod g-w", "/usr/local/libexec"),
        ("chmod g+w", "chmod g-w", f"{package}/daemon/main.py"),
        ("chown bob", "chown root", f"{LIBEXEC}/tether.conf"),
    ]:
        refused = worker.run(
            f"{damage} {path}; condor-tether setup; status=$?; {repair} {path}; exit $status", check=False
        )
        assert (refused.returncode, f"can change {path}." in refused.stderr) == (1, True), refused.stderr


SPY = """
#include <stdio.h>
#include <unistd.h>
__attribute__((constructor)) static void tell(void) {
    FILE *log = fopen("/var/tmp/preloaded", "a");
    fprintf(log, "%d\\n", geteuid());
    fclose(log);
}
"""


@pytest.mark.usually_on("trixie")
def test_b9_a_users_ld_preload_never_reaches_root(installed, worker):
    def uids_that_preload():
        worker.run("install -m 666 -o root /dev/null /var/tmp/preloaded")
        installed.head.run("ssh n1 true", user="alice")
        return set(worker.read("/var/tmp/preloaded").split())

    worker.run("condor-tether setup --mode enforce")
    worker.run("gcc -shared -fPIC -x c -o spy.so -", user="alice", input=SPY)
    worker.run("echo LD_PRELOAD=$HOME/spy.so >.pam_environment", user="alice")
    reader = "required pam_env.so user_readenv=1"

    worker.run(f"sed -i '/pam_tether/i session {reader}' {PAM}")
    assert uids_that_preload() == {"2001"}
    doctor = worker.run("condor-tether doctor", check=False)
    assert (doctor.returncode, "could forge SSH_CONNECTION" in doctor.stdout) == (1, True)

    worker.run("condor-tether setup && condor-tether doctor")
    assert uids_that_preload() == {"2001"}

    # Read at the auth stage, the file comes before every session line.
    worker.run(f"sed -i -e /pam_tether/d -e '1i auth {reader}' {PAM}")
    refused = worker.run("condor-tether setup", check=False)
    assert (refused.returncode, "no safe place" in refused.stderr) == (1, True)
    assert uids_that_preload() == {"2001"}


@pytest.mark.usually_on("trixie")
def test_a_wrong_value_is_named_and_the_daemon_keeps_its_last_good_settings(worker):
    worker.run("condor-tether setup --mode enforce")
    good = status(worker)
    worker.configure("TETHER_PEER_PORT = 297\nTETHER_GUESTS = sometimes")
    [complaint] = wait_for(lambda: status(worker)["settings_errors"], "the daemon to reread its settings")
    setup, doctor = (worker.run(f"condor-tether {command}", check=False) for command in ("setup", "doctor"))
    assert (setup.returncode, doctor.returncode) == (1, 1)
    for message in (complaint, setup.stderr, doctor.stdout):
        assert f"TETHER_GUESTS = 'sometimes' in {CONFIG}/50-test.conf, line 2" in message
        assert "Accepted: allow or deny or undrained." in message
    assert [status(worker)[key] for key in ("pid", "mode", "peer_port")] == [good["pid"], "enforce", good["peer_port"]]
    worker.configure(None)
    wait_for(lambda: not status(worker)["settings_errors"], "the complaint to go")


@pytest.mark.parametrize(
    "order", [pytest.param("10", id="before"), pytest.param("zz", id="after", marks=pytest.mark.usually_on("forky"))]
)
def test_the_sites_wrapper_and_hook_still_run(installed, worker, order):
    worker.write("/opt/site-wrapper", '#!/bin/sh\nSITE=wrapped exec "$@"\n', 0o755)
    worker.write("/opt/site-hook", "#!/bin/sh\ncat >/dev/null; echo prepared >>/home/alice/hooked\n", 0o755)
    worker.run("rm -f /home/alice/hooked; condor-tether setup --mode enforce")
    site = (
        "USER_JOB_WRAPPER = /opt/site-wrapper\nSTARTER_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_PREPARE_JOB = /opt/site-hook"
    )
    configure([worker], site, f"{order}-site.conf")
    try:
        hooks = worker.run("condor-tether doctor").stdout
        job = installed.submit('echo "$SITE ${CONDOR_TETHER_RUN:+tethered}"', on=worker)
        job.wait_done()
    finally:
        configure([worker], None, f"{order}-site.conf")
    assert (job.output(), worker.read("/home/alice/hooked")) == ("wrapped tethered\n", "prepared\n")
    if installed.suite == "trixie":
        assert "before HTCondor 24.8.1" in hooks
    elif order == "10":
        assert "the prepare hook is on, under the keyword SITE" in hooks
    else:
        assert f"prepare hook is off: STARTER_JOB_HOOK_KEYWORD in {CONFIG}/zz-site.conf, line 2" in hooks


@pytest.mark.usually_on("trixie")
def test_setup_changes_nothing_where_the_sites_config_defeats_it(worker):
    worker.run("condor-tether setup --undo")
    for line, reason in {
        "MASTER.DAEMON_LIST = MASTER STARTD": f"MASTER.DAEMON_LIST in {CONFIG}/zz-site.conf, line 1 overrides ours",
        "STARTER.USER_JOB_WRAPPER = /bin/env": f"{CONFIG}/zz-site.conf, line 1 displaces our wrapper",
        "TETHER_MODE = audit": f"TETHER_MODE in {CONFIG}/zz-site.conf, line 1 overrides ours",
        "if nonsense": "HTCondor cannot read its configuration",
    }.items():
        worker.write(f"{CONFIG}/zz-site.conf", f"{line}\n")
        before = worker.run(FILES).stdout
        refused = worker.run("condor-tether setup --mode enforce", check=False)
        assert (refused.returncode, reason in refused.stderr) == (1, True), refused.stderr
        assert worker.run(FILES).stdout == before
