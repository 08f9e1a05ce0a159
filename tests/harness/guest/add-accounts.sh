#!/bin/bash
# Adds alice and bob, and lets them and root ssh between hosts. Safe to repeat.
set -euo pipefail

id alice || useradd --create-home --uid 2001 --shell /bin/bash --password '*' alice
id bob || useradd --create-home --uid 2002 --shell /bin/bash --password '*' bob

for user in root alice bob; do
    runuser -u "$user" -- sh -ec 'cd
        install -d -m 700 .ssh
        [ -e .ssh/id_ed25519 ] || ssh-keygen -q -t ed25519 -N "" -f .ssh/id_ed25519
        cp .ssh/id_ed25519.pub .ssh/authorized_keys'
done

printf 'StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel error\n' >/etc/ssh/ssh_config.d/tests.conf
printf 'MaxStartups 300\nPerSourcePenalties no\n' >/etc/ssh/sshd_config.d/tests.conf
