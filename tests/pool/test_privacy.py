"""What a job runs, and where its logins come from, is for its owner and root."""

import base64
import json
import re
import zlib

from harness import wait_for
from scenes import UNTIL_TOLD, assert_documented, configure, report, tell, wait_event

SECRET = "hush-hush"
METRICS = "/var/tmp/tether.prom"
# Else a collector that has run for less than five minutes is a gap.
TETHER = "_CONDOR_UPDATE_INTERVAL=1 condor-tether"
FOLDERS = f"/run /var/log /var/lib/condor /var/spool/condor {METRICS}"
CONNECTION = r"10\.77\.0\.11 \d+ 10\.77\.0\.12 22"
PATTERN = f"hush[-]hush|{CONNECTION}"  # it must not find itself in a command line


def with_reports_unpacked(ads):
    packed = re.findall(r'^Tether\w+ = "(eN[\w+/=]+)"$', ads, re.MULTILINE)
    return "\n".join([ads, *(zlib.decompress(base64.b64decode(value)).decode() for value in packed)])


def in_the_collector(pool):
    return with_reports_unpacked(pool.head.run("condor_status -any -long", user="bob").stdout)


def seen_by_bob(pool):
    """All but /proc and the schedd's job ads, which HTCondor and the kernel show him without us."""
    seen = [in_the_collector(pool)]
    for host in (pool.n1, pool.n2):
        asks = [f"condor_status -direct {host.fqdn} -long", f"grep -rashE -D skip '{PATTERN}' {FOLDERS}"]
        asks += [f"condor-tether {command} --json" for command in ("status", "ps", "ps --unowned", "audit --pool")]
        seen.append(with_reports_unpacked(host.run("; ".join(asks), user="bob", check=False).stdout))
    return "\n".join(seen)


def secrets_in(text):
    return re.findall(rf".{{0,80}}(?:{PATTERN})", text)


def test_only_the_owner_learns_the_names_of_programs_and_nobody_a_logins_address(tethered):
    def told(command, user="alice"):
        done = pool.head.run(f"{TETHER} {command}", user=user, check=False)
        return done.stdout + done.stderr

    pool = tethered
    configure([pool.n2], f"TETHER_METRICS_FILE = {METRICS}")
    leave = f"""cp /bin/sh {SECRET}; ssh n2 "$PWD/{SECRET} -c 'kill -STOP \\$\\$' </dev/null >/dev/null 2>&1 &" """
    job = pool.submit(f"{leave}\n{UNTIL_TOLD}", on="n1")
    forger = pool.submit(
        UNTIL_TOLD, on="n3", user="bob", **{"+ChirpTetherByNode": '"junk"', "want_delayed_updates": "false"}
    )
    wait_for(lambda: SECRET in told(f"ps {job.id}"), "her ps to name the program")
    assert_documented(json.loads(told(f"ps {job.id} --json")))
    wait_for(lambda: f"job {forger.id} of bob" in told("ps", "root"), "root's ps to have both jobs")
    assert SECRET in told("ps", "root")
    wait_for(lambda: f'"job":"{job.id}"' in in_the_collector(pool), "the job's reports in the collector")
    assert secrets_in(seen_by_bob(pool) + told("ps", "bob")) == []

    tell(job)
    tell(forger)
    wait_event(pool.n1, job, "usage")
    wait_for(lambda: f"ended 1 process with SIGTERM ({SECRET})" in told(f"explain {job.id}"), "her story to name it")
    assert "login by the route n1 > n2" in told(f"explain {job.id}")
    assert re.search(CONNECTION, json.dumps(report(pool.n2, f"explain {job.id}", user="alice", check=False)))
    usage = f'"event":"usage","job":"{job.id}"'
    wait_for(lambda: usage in in_the_collector(pool), "the whole story in the collector")
    assert secrets_in(seen_by_bob(pool) + told(f"explain {job.id} --json", "bob")) == []
    assert "Permission denied" in pool.n2.run("cat /var/log/condor/TetherLog", user="bob", check=False).stderr

    configure([pool.n2], "TETHER_PROGRAM_NAMES = true")
    wait_for(lambda: SECRET in (seen := in_the_collector(pool)) and re.search(CONNECTION, seen), "both to be public")
    configure([pool.n2], None)
    wait_for(lambda: not secrets_in(in_the_collector(pool)), "both to be withdrawn", 60)
