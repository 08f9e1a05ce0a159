"""The site's pool of one suite has EL9's stack, so test_site.py runs on it. Here is the proof, and firewalld."""

import json
import re

import pytest

from harness import el9, wait_for
from harness.cache import CHECKOUT
from scenes import daemon_pid, finish, with_ranks

pytestmark = pytest.mark.suites(el9.SUITE)

LIBEXEC = "/usr/local/libexec/condor-tether"
SERVICE = "/usr/lib/firewalld/services/condor-tether.xml"
# The high ports keep the connection to the broker, which is older than the firewall.
ZONE = '<zone><service name="ssh"/><port port="1024-65535" protocol="tcp"/></zone>'


def doctor(host, *arguments):
    """The findings by their topic."""
    done = host.run(f"condor-tether doctor --json {' '.join(arguments)}", check=False)
    return {finding["topic"]: finding for finding in json.loads(done.stdout)["findings"]}


def test_the_stack_is_el9s(site):
    node = site.n1
    assert "remote software version OpenSSH_8.4" in node.run("ssh -v n2 true", user="alice").stderr
    assert node.run("ssh -V").stderr.startswith("OpenSSH_8.4")
    assert re.search(r"Python 3\.9\.\d+, psutil 5\.8\.0, pyroute2 0\.5\.14", doctor(node)["versions"]["text"])
    assert node.run(f"readlink /proc/{daemon_pid(node)}/exe").stdout.endswith("/python3.9\n")
    needed = re.findall(r"GLIBC_2\.(\d+)", node.run(f"readelf --version-info {LIBEXEC}/pam_tether.so").stdout)
    assert max(map(int, needed)) <= 34
    # The static wrapper has the C library's own objects in it, and each names its compiler.
    assert set(re.findall(r"GCC: \(.*\) (\d+)", node.run(f"readelf -p .comment {LIBEXEC}/wrapper").stdout)) == {"11"}
    # authselect would overwrite a line in its own files.
    assert node.run("grep -Rl pam_tether /etc/pam.d /etc/authselect").stdout == "/etc/pam.d/sshd\n"
    assert re.search(r"session +include +postlogin\n(#.*\n)*session .*pam_tether", node.read("/etc/pam.d/sshd"))


@pytest.fixture
def walled(site):
    """n2 with firewalld running."""
    node = site.n2
    node.write("/etc/firewalld/zones/public.xml", ZONE)
    node.run("mkdir -p /run/dbus")
    bus = node.start("exec dbus-daemon --system --nofork --nopidfile --print-address")
    bus.stdout.readline()
    node.start("exec firewalld --nofork --nopid --log-target console")
    wait_for(lambda: node.run("firewall-cmd --state", check=False).returncode == 0, "firewalld")
    # As when our package is installed on a running node.
    node.write(SERVICE, (CHECKOUT / "packaging/firewalld/condor-tether.xml").read_text())
    yield node
    node.end_started()
    node.run(f"nft flush ruleset; rm -f /etc/firewalld/zones/* {SERVICE}")


def test_doctor_gives_the_command_that_opens_firewalld(site, bystander, walled):
    closed = doctor(walled)["firewall"]
    assert closed["level"] == "problem"
    assert "--zone=public --add-port=296/tcp" in closed["fix"]
    assert "No route to host" in site.n3.run("true </dev/tcp/n2/296", check=False).stderr

    walled.run("firewall-cmd --reload")
    [command] = re.findall("`(.*)`", doctor(walled)["firewall"]["fix"])
    assert "--zone=public --add-service=condor-tether" in command
    walled.run(command)
    assert doctor(walled)["firewall"]["level"] == "ok"
    # n3 has to ask n2 whose this login is.
    finish(site, *with_ranks(site, ["n3"], on="n2"))
