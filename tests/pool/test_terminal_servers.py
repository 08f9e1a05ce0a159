"""A job's tmux or screen server, which people join without knowing whose it is."""

import pytest

from harness import wait_for
from scenes import UNTIL_TOLD, add_ssh_tools, configure, detach, finish, is_frozen, journal, new_tag, stays, wait_census
from ssh_scenes import on_both_opensshs, suspected_by

SCREEN = "SCREENDIR=/var/tmp/screens screen"


@pytest.mark.usually_on("forky")
def test_a_jobs_server_ends_with_it_unless_she_may_have_joined_it(tethered):
    pool, (ranks, unjoined, window, detached, onward) = tethered, [new_tag() for _ in range(5)]
    add_ssh_tools(pool)
    script = f"""ssh n2 '{detach(ranks)}'
        ssh n3 "tmux -L job new -d sleep {unjoined}; {SCREEN} -dmS job sleep {unjoined}"
        ssh n2 "tmux -L job new -d sleep 600; {SCREEN} -dmS job sleep 600"; {UNTIL_TOLD}"""
    job = pool.submit(script, on="n1")
    wait_census(pool, 600, {"n2": 2})
    commands = f"""tmux -L job new -d sleep {window} \\; new -d 'setsid -f sleep {detached}; sleep 0.3'
        tmux -L job new -d 'ssh n1 "setsid -f sleep {onward} >/dev/null 2>&1"'
        {SCREEN} -S job -X screen sleep {window}"""
    pool.head.run("ssh n2 sh", user="alice", input=commands)
    hers = {window: {"n2": 2}, detached: {"n2": 1}, onward: {"n1": 1}}
    for tag, expected in {**hers, unjoined: {"n3": 2}}.items():
        wait_census(pool, tag, expected)
    finish(pool, job, ranks)
    wait_census(pool, unjoined, {})
    for tag, expected in hers.items():
        stays(pool, tag, expected, 0.5)
    assert suspected_by(pool.n2, window) == {job.id}
    assert not journal(pool.n3, job, "set-apart")


@pytest.mark.usually_on("forky")
def test_a_suspension_freezes_a_jobs_server_unless_she_may_have_joined_it(tethered):
    pool, (ranks, its, window) = tethered, [new_tag() for _ in range(3)]
    servers = "".join(f"ssh {host} tmux -L paused new -d sleep {its}\n" for host in ("n2", "n3"))
    pool.submit(f"ssh n2 '{detach(ranks)}'\n{servers}{UNTIL_TOLD}", on="n1")
    wait_census(pool, its, {"n2": 1, "n3": 1})
    pool.head.run(f"ssh n2 tmux -L paused new -d sleep {window}", user="alice")
    wait_census(pool, window, {"n2": 1})
    configure([pool.n1], "WANT_SUSPEND = true\nSUSPEND = true\nCONTINUE = false")
    wait_for(lambda: is_frozen(pool.n2, ranks) and is_frozen(pool.n3, its), "the freezer")
    assert not is_frozen(pool.n2, window)


@on_both_opensshs
def test_l18_a_program_that_is_only_called_like_a_server_is_none(tethered, bystander):
    pool, tag, its_other = tethered, new_tag(), new_tag()
    other = pool.submit(f"ssh n2 '{detach(its_other)}'\n{UNTIL_TOLD}", on="n1")
    script = f"""cp /bin/dash screen-ligands; cp /bin/dash tmux
        for rank in screen-ligands tmux; do ssh n2 "setsid -f $PWD/$rank -c 'sleep {tag}; :' >/dev/null 2>&1"; done
        {UNTIL_TOLD}"""
    pool.head.run("cat >screen-dock.sh; chmod +x screen-dock.sh", user="alice", input=f"#!/bin/sh\n{script}\n")
    job = pool.submit("exec ../screen-dock.sh", on="n1")
    wait_census(pool, tag, {"n2": 2})
    wait_census(pool, its_other, {"n2": 1})
    finish(pool, job, tag)
    stays(pool, its_other, {"n2": 1}, 0.5)
    finish(pool, other, its_other)
