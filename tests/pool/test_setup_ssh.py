"""What `setup` does to OpenSSH and to a job's folders, and what must go on working as on stock."""

import json

import pytest

from scenes import add_ssh_tools, new_tag, reload_sshd, stays, wait_census

FOLDER = "/var/lib/condor-tether/job-ssh"
FILES = "find /etc/ssh /etc/condor -type f | sort | xargs md5sum"
MOUNTS = "/etc/condor/config.d/20-mounts.conf"
SITE = """Match User bob
  AcceptEnv BOBS
  ForceCommand echo not $SSH_ORIGINAL_COMMAND $BOBS
Match User alice LocalAddress 127.0.0.1
  ChrootDirectory /usr/share
  ForceCommand internal-sftp
"""


@pytest.fixture
def host(installed):
    """n2, not set up. Its OpenSSH files are put back afterwards."""
    host = installed.n2
    host.run("condor-tether setup --undo; cp -a /etc/ssh /root/ssh.stock")
    yield host
    host.run(f"condor-tether setup --undo; rm -rf /etc/ssh {MOUNTS} /home/alice/.ssh/rc; mv /root/ssh.stock /etc/ssh")
    reload_sshd(host)


def findings(host):
    found = json.loads(host.run("condor-tether doctor --json", check=False).stdout)["findings"]
    return [f"{it['level']}: {it['text']}" for it in found if it["topic"] == "sessions" and it["level"] != "ok"]


def accepted(host, user="alice"):
    """Of a marker, a ticket and a variable that the site accepts."""
    names = "CONDOR_TETHER_RUN=run CONDOR_TETHER_TICKET_2=ticket LC_SITE=site"
    echo = "echo $CONDOR_TETHER_RUN $CONDOR_TETHER_TICKET_2 $LC_SITE"
    return host.run(f"{names} ssh -o 'SendEnv CONDOR_*' n2 '{echo}'", user=user).stdout.strip()


def what_works(pool):
    def as_alice(line, host=pool.n1):
        done = host.run(line, user="alice")
        return (done.stdout + done.stderr).strip()

    as_alice("echo 'echo from rc >~/rc-ran' >.ssh/rc; rm -f rc-ran; ssh n2 true; rm .ssh/rc")
    x11 = "rm -f .Xauthority; DISPLAY=:7 ssh -Y n2 'xauth list unix:${DISPLAY#*:}' 2>&1 | grep -c COOKIE; :"
    return {
        "x11": as_alice(x11),
        "sftp": as_alice("echo 'ls /etc/passwd' | sftp -q -b - n2").split()[-1],
        "chroot": as_alice("echo 'ls /base-passwd/passwd.master' | sftp -q -b - 127.0.0.1", pool.n2).split()[-1],
        "rc": as_alice("cat rc-ran"),
        "forced": pool.n1.run("BOBS=his ssh -o SendEnv=BOBS n2 asked", user="bob").stdout.strip(),
        "quiet": as_alice("echo in | ssh n2 cat"),
    }


def test_x11_sftp_rc_files_and_forced_commands_work_as_before_and_undo_leaves_nothing(installed, host):
    pool, tag = installed, new_tag()
    add_ssh_tools(pool)
    host.run("cat >>/etc/ssh/sshd_config", input=SITE)
    reload_sshd(host)
    pool.head.start(f"ssh n2 sleep {tag}", user="alice")
    wait_census(pool, tag, {"n2": 1})
    before, files = what_works(pool), host.run(FILES).stdout
    assert [*before.values()] == ["1", "/etc/passwd", "/base-passwd/passwd.master", "from rc", "not asked his", "in"]
    assert accepted(host) == "site"

    assert "Reloaded sshd" in host.run("condor-tether setup").stdout
    assert (accepted(host), what_works(pool), findings(host)) == ("run ticket site", before, [])
    assert "Reloaded" not in host.run("condor-tether setup --check && condor-tether setup --sessions").stdout
    assert "Reloaded sshd" in host.run("condor-tether setup --undo").stdout
    assert (accepted(host), host.run(FILES).stdout) == ("site", files)
    stays(pool, tag, {"n2": 1}, 0)

    sites = '#!/bin/sh\nread -r protocol cookie; echo "$protocol" >~/sshrc-ran; exit\n'
    host.write("/etc/ssh/sshrc", sites)
    host.run("condor-tether setup; rm /usr/local/libexec/condor-tether/wrapper")
    assert what_works(pool) == {**before, "x11": "0"}
    pool.n1.run("DISPLAY=:7 ssh -Y n2 true", user="alice")
    assert pool.read_home("/home/alice/sshrc-ran") == "MIT-MAGIC-COOKIE-1\n"
    host.run("condor-tether setup --undo")
    assert host.read("/etc/ssh/sshrc") == sites


@pytest.mark.on_site
@pytest.mark.suites("forky")
def test_b24_with_no_include_a_match_block_and_a_user_namespace(installed, host):
    host.run("""cd /etc/ssh; cat sshd_config.d/* >>sshd_config
        grep -hs -e Strict -e LogLevel ssh_config.d/* >>ssh_config
        rm *.d/*; sed -i /^Include/d sshd_config; printf 'Match User bob\\nAcceptEnv LC_*\\n' >>sshd_config
        echo SendEnv CONDOR_TETHER_RUN >ssh_config.d/50-condor-tether.conf""")
    in_namespace = "unshare -Uc ssh n1 echo in"
    assert "Bad owner" in host.run(in_namespace, user="alice", check=False).stderr
    host.run("condor-tether setup --mode enforce")
    assert (accepted(host), accepted(host, "bob"), findings(host)) == ("run ticket site", "run ticket site", [])
    job = installed.submit(f"{in_namespace}; ssh -G n1", on=host)
    assert job.wait_done()["ExitCode"] == 0
    assert job.output().startswith("in\n") and "CONDOR_TETHER_TICKET_*" in job.output()


@pytest.mark.usually_on("trixie")
def test_a_broken_config_stops_setup_and_no_sessions_is_remembered_and_doctor_sees_a_missed_reload(host):
    host.run("echo NoSuchOption yes >/etc/ssh/sshd_config.d/broken.conf")
    files = host.run(FILES).stdout
    done = host.run("condor-tether setup", check=False)
    assert (done.returncode, "NoSuchOption" in done.stderr, host.run(FILES).stdout) == (1, True, files), done.stderr

    host.run("condor-tether setup --no-sessions && condor-tether setup --check && rm /etc/ssh/*/broken.conf")
    assert [finding[:22] for finding in findings(host)] == ["note: sessions are off"]
    host.run("rmdir /run/sshd; condor-tether setup --sessions")
    assert accepted(host) == "run ticket site"

    host.run("cp -a /etc/ssh /root/ssh.ours; condor-tether setup --undo --sessions")
    assert accepted(host) == "site"
    # As Puppet would ship the lines.
    host.run("cp -r /root/ssh.ours/. /etc/ssh; rm -r /root/ssh.ours /etc/condor/tether-no-sessions")
    [finding] = findings(host)
    assert finding.startswith("problem") and "has not been reloaded" in finding
    assert host.run("condor-tether setup --check", check=False).stdout == "Would reload sshd.\n"
    host.run("condor-tether setup")
    assert (accepted(host), findings(host)) == ("run ticket site", [])


def test_each_form_of_mount_under_scratch_gives_a_private_folder_or_stays_as_it_was(installed, host):
    script = f"touch {FOLDER}/test.conf && echo private; echo $TMPDIR; touch result"

    def run():
        job = installed.submit(script, on=host, should_transfer_files="YES")
        assert job.wait_done()["ExitCode"] == 0
        assert [path.name for path in job.path.iterdir() if path.is_dir() or path.name == "result"] == ["result"]
        return job.output().split()

    host.run("condor-tether setup")
    assert run() == ["private", "/tmp"]
    assert host.run(f"ls -A {FOLDER}").stdout == ""
    for form, joins in {
        "/tmp /var/tmp": True,
        'ifThenElse(JobUniverse =!= 1, "/var/tmp,/tmp", "")': True,
        '"/tmp"': False,
        "/tmp": False,
        "": False,
    }.items():
        host.write(MOUNTS, f"MOUNT_UNDER_SCRATCH = {form}\n")
        said = run()
        assert ("private" in said, said[-1] == "/tmp") == (joins, bool(form)), form
    assert "MOUNT_UNDER_SCRATCH lacks" in findings(host)[0]

    host.run(f"rm {MOUNTS}; rmdir {FOLDER}")
    assert run() == ["/tmp"]
