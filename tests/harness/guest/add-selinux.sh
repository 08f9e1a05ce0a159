#!/bin/bash
# Adds an enforcing SELinux and auditd, with bob as a confined user.
# Compiling a policy would take many minutes under emulation, so both are made here: Debian's own, which is installed,
# and the same with our module, in /opt/with-module.
set -euo pipefail

echo "## adding SELinux"
apt-get update
eatmydata apt-get install policycoreutils selinux-utils auditd
systemctl disable audit-rules
work=$(mktemp -d)
chmod 777 "$work"
cd "$work"
# Only unpacked, because its installation would compile the modules of 300 programs that are not here.
apt-get download selinux-policy-default
dpkg -x selinux-policy-default_*.deb policy
cp -a policy/etc/selinux/default /etc/selinux/
mkdir -p /var/lib/selinux/default
printf 'SELINUX=enforcing\nSELINUXTYPE=default\n' >/etc/selinux/config

# HTCondor's RPM makes its domains permissive. A site adds that of a job's ssh, which otherwise cannot read its key.
printf '(typepermissive condor_%s_t)\n' collector master negotiator procd schedd startd startd_ssh >htcondor.cil
modules=(base condor getty hostname ssh staff unconfined unprivuser xdg xserver)
modules=("${modules[@]/#/policy/usr/share/selinux/default/}")
semodule -n -i "${modules[@]/%/.pp.bz2}" htcondor.cil
echo bob:user_u:s0 >>/etc/selinux/default/seusers
cp -a /etc/selinux/default without-module

semodule -n -i /opt/condor_tether.cil
echo bob:user_u:s0 >>/etc/selinux/default/seusers
mv /etc/selinux/default /opt/with-module
mv without-module /etc/selinux/default
cd /
rm -rf "$work" /var/lib/apt/lists/*
apt-get clean
setfiles -F -e /proc -e /mnt /etc/selinux/default/contexts/files/file_contexts /
