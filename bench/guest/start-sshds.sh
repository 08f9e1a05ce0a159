#!/bin/bash
# Usage: start-sshds.sh STOCK-PORT SLURM-PORT
# Two more of the system's sshd, which differ from it only in port and PAM stack. Run it before `condor-tether setup`.
set -euo pipefail
echo MaxSessions 1000 >/etc/ssh/sshd_config.d/bench.conf
cp /etc/pam.d/sshd /etc/pam.d/sshd-stock
sed '/^@include common-account/a account required pam_slurm_adopt.so service=sshd-slurm' \
    /etc/pam.d/sshd >/etc/pam.d/sshd-slurm
# They keep /etc/ssh as it is now, so that they run no sshrc of ours.
cp -a /etc/ssh /etc/ssh-stock
unshare --mount sh -ec 'mount --bind /etc/ssh-stock /etc/ssh
    /usr/sbin/sshd -E /var/log/sshd.log -o PidFile=none -o PAMServiceName=sshd-stock -p "$1"
    /usr/sbin/sshd -E /var/log/sshd.log -o PidFile=none -o PAMServiceName=sshd-slurm -p "$2"' - "$@"
