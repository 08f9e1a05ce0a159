#!/bin/bash
# Usage: start-sshds.sh STOCK-PORT SLURM-PORT
# Two more of the system's sshd, which differ from it only in port and PAM stack. Run it before `condor-tether setup`.
set -euo pipefail
cp /etc/pam.d/sshd /etc/pam.d/sshd-stock
sed '/^@include common-account/a account required pam_slurm_adopt.so service=sshd-slurm' \
    /etc/pam.d/sshd >/etc/pam.d/sshd-slurm
/usr/sbin/sshd -E /var/log/sshd.log -o PidFile=none -o PAMServiceName=sshd-stock -p "$1"
/usr/sbin/sshd -E /var/log/sshd.log -o PidFile=none -o PAMServiceName=sshd-slurm -p "$2"
