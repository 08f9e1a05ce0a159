"""Each kind of proxy and forward that ssh has. The job's commands end with it, and hers stay."""

import pytest

from harness import wait_for
from scenes import (
    UNTIL_TOLD,
    add_ssh_tools,
    census,
    detach,
    finish,
    master,
    new_tag,
    restart_daemon,
    script_of,
    stays,
    tell,
    until,
    wait_census,
    wait_equal,
    wait_event,
)
from ssh_scenes import on_both_opensshs, suspected_by

pytestmark = on_both_opensshs

PASS_DESCRIPTOR = """import socket, sys
socket.send_fds(socket.socket(fileno=1), [b"0"], [(kept := socket.create_connection((sys.argv[1], 22))).fileno()])"""
LIBRARY = """import asyncio, asyncssh, sys
async def main():
    async with asyncssh.connect("n2", known_hosts=None, config=None) as connection:
        await asyncio.sleep(1.5)
        await connection.run(sys.argv[1])
asyncio.run(main())"""
NAT = """table ip masked { chain out { type nat hook postrouting priority 100;
    ip daddr 10.77.0.12 tcp dport 22 snat to 10.88.0.1; }; }"""
UNCHECKED = "-q -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
# The workers can follow these to their client.
VISIBLE = {
    "command": "-o 'ProxyCommand socat - TCP:%h:%p'",
    "pipeline": "-o 'ProxyCommand sh -c \"cat | socat - TCP:%h:%p | cat\"'",
    "descriptor": "-o ProxyUseFdpass=yes -o 'ProxyCommand python3 /home/alice/pass.py %h'",
    "jump": "-J n3",
    "two-jumps": "-J n1,n3",
    "remote-command": "-o 'ProxyCommand ssh n3 socat - TCP:%h:%p'",
}
PROXIES = {
    **VISIBLE,
    "shared-jump": f"-o 'ProxyCommand {master('/home/alice', 'hop')} -W %h:%p n3'",
    "submit-host": "-J head",
    "remote-forward-too": "-R 12345:localhost:1",
}


@pytest.fixture(autouse=True)
def _tools(pool):
    add_ssh_tools(pool)
    pool.head.run("rm -f /home/*/control-*")
    pool.head.run("cat >pass.py", user="alice", input=PASS_DESCRIPTOR)


def left(pool, tags):
    return [name for name, tag in tags.items() if census(pool, tag)]


def wait_left(pool, tags, expected):
    wait_equal(lambda: left(pool, tags), [*expected])


def test_b20_hers_stay_behind_any_proxy_of_a_jobs_master(outcome):
    pool, its, hers = outcome.pool, *({name: new_tag() for name in PROXIES} for _ in range(2))
    lines = [f"ssh -MNf -S ~/control-{name} {options} n2" for name, options in PROXIES.items()]
    lines += [f"ssh -S ~/control-{name} -o ProxyCommand=false n2 '{detach(tag)}'" for name, tag in its.items()]
    job = pool.submit("\n".join(["set -e", *lines, "touch open", UNTIL_TOLD]), on="n1")
    job.wait_file("open", 90)
    for name, tag in hers.items():
        pool.n1.run(f"ssh -S control-{name} -o ProxyCommand=false n2 '{detach(tag)}'", user="alice")
    wait_left(pool, its, PROXIES)
    job.remove()
    job.wait_done()
    wait_left(pool, its, [] if outcome.tethered else PROXIES)
    stays(pool, hers["jump"], {"n2": 1})
    assert left(pool, hers) == [*PROXIES]


def test_l17_a_plain_login_is_the_jobs_behind_any_proxy_and_beside_a_tunnel(tethered, bystander):
    """With no marker, no ticket and no sshrc, so that the connection is the only proof."""
    pool, its, its_other = tethered, {name: new_tag() for name in (*VISIBLE, "library")}, new_tag()
    python = pool.n1.run("ls /usr/bin/python3.1?").stdout.split()[-1]
    pool.n1.run("cat >library.py; touch .ssh/rc", user="alice", input=LIBRARY)
    try:
        other = pool.submit(f"ssh {VISIBLE['command']} n2 '{detach(its_other)}'\n{UNTIL_TOLD}", on="n1")
        lines = [f"ssh {options} n2 '{detach(its[name])}'" for name, options in VISIBLE.items()]
        lines += [f"{python} ~/library.py '{detach(its['library'])}'"]
        tunnel = "ssh -fN -L 17000:localhost:17000 head"
        job = pool.submit("\n".join(["set -e", tunnel, *lines, "touch left", UNTIL_TOLD]), on="n1")
        job.wait_file("left", 90)
        wait_census(pool, its_other, {"n2": 1})
    finally:
        pool.n1.run("rm .ssh/rc", user="alice")
    wait_left(pool, its, its)
    tell(job)
    wait_left(pool, its, [])
    stays(pool, its_other, {"n2": 1})
    finish(pool, other, its_other)


@pytest.mark.usually_on("trixie")
def test_her_command_that_has_outlived_its_client_is_not_the_job_that_shares_her_master(tethered):
    pool, ssh, (its, hers) = tethered, f"{master('/home/alice')} n3", [new_tag() for _ in range(2)]
    onward = f"touch began; {until('control-go')}; ssh -J n1 n2 '{detach(hers)}'"
    pool.n1.run(f"rm -f began; cat >onward; {ssh} true", user="alice", input=onward)
    pool.n1.run(f"{ssh} 'sh onward </dev/null >/dev/null 2>&1' & {until('began')}; kill $!", user="alice")
    job = pool.submit(f"{ssh} exec sleep {its} &\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, its, {"n3": 1})
    pool.n1.run("touch control-go", user="alice")
    wait_census(pool, hers, {"n2": 1})
    finish(pool, job, its)
    stays(pool, hers, {"n2": 1})


def through(address):
    return f"ssh -o 'ProxyCommand socat - {address}' n2"


# What the job opens, and where and how one logs in through it.
FORWARDS = {
    "remote": ("-R 12222:n2:22 head", "head", "ssh -p 12222 localhost"),
    "remote-on-a-worker": ("-R 12223:n2:22 n3", "n3", "ssh -p 12223 localhost"),
    "remote-behind-a-proxy": (f"{VISIBLE['command']} -R 12224:n2:22 head", "head", "ssh -p 12224 localhost"),
    "remote-behind-a-jump": ("-J n3 -R 12225:n2:22 head", "head", "ssh -p 12225 localhost"),
    "remote-dynamic": ("-R 12226 head", "head", through("SOCKS4:127.0.0.1:10.77.0.12:22,socksport=12226")),
    "remote-socket": ("-R ~/control-r:n2:22 head", "head", through("UNIX:control-r")),
    "local": ("-L 12227:n2:22 n3", "n1", "ssh -p 12227 localhost"),
    "local-to-its-far-end": ("-L 12228:localhost:22 n2", "n1", "ssh -p 12228 localhost"),
    "local-behind-a-jump": ("-J n2 -L 12229:n2:22 n3", "n1", "ssh -p 12229 localhost"),
    "local-socket": ("-L ~/control-l:n2:22 n3", "n1", through("UNIX:control-l")),
    "dynamic": ("-D 12230 n3", "n1", through("SOCKS4:127.0.0.1:10.77.0.12:22,socksport=12230")),
    "added-to-a-private-master": (
        "-MS /tmp/m n3; ssh -S /tmp/m -O forward -L 12231:n2:22 n3",
        "n1",
        "ssh -p 12231 localhost",
    ),
    "standard-input": ("-MS ~/control-w n3", "n1", "ssh -o 'ProxyCommand ssh -S control-w -W %h:%p n3' n2"),
}


ON_STDIO = "ssh -N -oProxyCommand=- -R12232 head"
THROUGH_THAT = through("SOCKS4:127.0.0.1:10.77.0.12:22,socksport=12232")


def test_b22_her_login_through_any_forward_of_a_jobs_stays(tethered):
    ways_in = {**FORWARDS, "remote-over-standard-input": ("", "head", THROUGH_THAT)}
    pool, its, hers = tethered, new_tag(), {name: new_tag() for name in ways_in}
    lines = [f"ssh -fN -o ExitOnForwardFailure=yes {opens}" for opens, _, _ in FORWARDS.values()]
    lines += [f"socat TCP:head:22 EXEC:'{ON_STDIO}' & until ssh head ss -tln | grep -q :12232; do sleep 0.1; done"]
    own = f"{FORWARDS['local'][2]} '{detach(its)}'"
    job = pool.submit("\n".join(["set -e", *lines, own, "touch open", UNTIL_TOLD]), on="n1")
    job.wait_file("open", 90)
    for name, (_, host, ssh) in ways_in.items():
        pool.host(host).run(f"{ssh} '{detach(hers[name])}'", user="alice")
    wait_census(pool, its, {"n2": 1})
    job.remove()
    wait_census(pool, its, {})
    stays(pool, hers["remote"], {"n2": 1})
    assert left(pool, hers) == [*ways_in]


ROUTES = {
    "her-master": f"{master()} n2",
    "her-master-by-a-worker": f"{master(name='near')} -J n3 n2",
    "her-master-by-the-submit-host": f"{master(name='far')} -J head n2",
    "the-submit-host": "ssh -J head n2",
    "nat": "ssh n2",
}


def test_l14_a_jobs_commands_end_with_it_by_any_route_and_hers_stay(outcome):
    """Her master passes no ticket on, so behind the submit host nothing can be proved of its sessions."""
    pool, its, hers = outcome.pool, {route: new_tag() for route in ROUTES}, new_tag()
    pool.n1.run("ip address add 10.88.0.1/32 dev lo")
    pool.n2.run("ip route add default via 10.77.0.11")
    try:
        for ssh in ROUTES.values():
            pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
        pool.n1.run("nft -f -", input=NAT)
        lines = [f"{ssh} '{detach(its[route])}'" for route, ssh in ROUTES.items()]
        job = pool.submit("\n".join([*lines, "touch left", UNTIL_TOLD]), on="n1")
        job.wait_file("left")
        for ssh in ROUTES.values():
            pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
    finally:
        pool.n1.run("nft delete table ip masked; ip address delete 10.88.0.1/32 dev lo", check=False)
        pool.n2.run("ip route delete default")
    tell(job)
    job.wait_done()
    wait_left(pool, its, ["her-master-by-the-submit-host"] if outcome.tethered else ROUTES)
    stays(pool, hers, {"n2": 2 * len(ROUTES)})
    if outcome.tethered:
        assert suspected_by(pool.n2, its["her-master-by-the-submit-host"]) == {job.id}
        # A daemon that asks the address that has gone would raise an alarm, and a new one would find those logins too.
        pool.reset()
        restart_daemon(pool.n2)


@pytest.mark.usually_on("forky")
def test_the_ticket_breaks_no_ssh_in_a_user_namespace_or_of_another_user(tethered, request):
    """Root's stands for `sudo ssh`. The distribution's own drop-ins would break ssh in a user namespace."""
    pool, tag = tethered, new_tag()
    lines = [f"unshare {how} ssh -TG n2" for how in ("-Uc", "-Ur")]
    pool.n1.run("mv /etc/ssh/ssh_config.d /root")
    request.addfinalizer(lambda: pool.n1.run("mv /root/ssh_config.d /etc/ssh"))
    job = pool.submit(
        "\n".join(["set -e", *lines, f"unshare -Uc ssh {UNCHECKED} n2 '{detach(tag)}'", until("finish")]), on="n1"
    )
    wait_for(lambda: census(pool, tag) or job.error(), "its ssh")
    assert not job.error()
    inside = f"nsenter -t {script_of(pool.n1, job).pid} -m -p"
    sent = {
        user: "TICKET" in pool.n1.run(f"{inside} setpriv --reuid {user} --regid {user} --init-groups ssh -G n2").stdout
        for user in ("alice", "bob", "root")
    }
    assert sent == {"alice": True, "bob": False, "root": True}
    tell(job)
    wait_event(pool.n2, job, "ended")
