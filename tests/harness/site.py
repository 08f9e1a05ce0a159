"""Configures a pool as a site would: tokens, a connection broker, partitionable slots, a wrapper and hooks."""

from __future__ import annotations

from collections.abc import Sequence

from .host import Host
from .waiting import in_parallel, wait_for

CONFIG = "/etc/condor/config.d/10-site.conf"
TOKEN = "/etc/condor/tokens.d/pool"
PROGRAMS = "/usr/local/libexec/site"
HOOK_LOG = "/var/log/site-hooks"  # a line such as "prepare 7" for each call, with the job's cluster
WORKER_AUTHORIZATION = ("ADVERTISE_STARTD", "ADVERTISE_MASTER", "READ")

HEAD = """
use role:get_htcondor_central_manager
use role:get_htcondor_submit
"""
# No exit hook: it is harmful on both versions, with or without us.
WORKER = f"""
use role:get_htcondor_execute
# Root's token cannot run condor_reconfig, and the file system names root so.
ALLOW_ADMINISTRATOR = $(ALLOW_ADMINISTRATOR) condor@$(UID_DOMAIN)
use feature:PartitionableSlot
CCB_ADDRESS = $(COLLECTOR_HOST)
USE_PID_NAMESPACES = true
USER_JOB_WRAPPER = {PROGRAMS}/wrapper
STARTER_JOB_HOOK_KEYWORD = SITE
SITE_HOOK_PREPARE_JOB = {PROGRAMS}/prepare
SITE_HOOK_UPDATE_JOB_INFO = {PROGRAMS}/update
"""
WRAPPER = '#!/bin/sh\nexport SITE_WRAPPER=ran\nexec "$@"\n'
HOOK = f'#!/bin/sh\nsed -n "s/^ClusterId = /${{0##*/}} /p" >>{HOOK_LOG}\n'


def start_site(head: Host, workers: Sequence[Host]) -> None:
    """Configure HTCondor and start it. Only the head has the signing key."""
    head.write(CONFIG, HEAD)
    head.run(
        "umask 077; mkdir -p /etc/condor/passwords.d; head -c 32 /dev/urandom | base64 >/etc/condor/passwords.d/POOL"
    )
    create = f"condor_token_create -identity condor@{head.fqdn}"
    head.write(TOKEN, head.run(create).stdout, 0o600)
    limited = head.run(" -authz ".join([create, *WORKER_AUTHORIZATION])).stdout
    head.start_condor()

    def start(worker: Host) -> None:
        worker.write(CONFIG, WORKER)
        worker.write(TOKEN, limited, 0o600)
        worker.write(HOOK_LOG, "", 0o666)
        for name, text in {"wrapper": WRAPPER, "prepare": HOOK, "update": HOOK}.items():
            worker.write(f"{PROGRAMS}/{name}", text, 0o755)
        # A worker that misses the broker goes without it for a minute.
        wait_for(lambda: worker.run("condor_status", check=False).returncode == 0, "the broker", worker.patience)
        worker.start_condor()

    in_parallel(start, workers)
