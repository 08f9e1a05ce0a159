#!/bin/bash
# Unpacks Debian 11's OpenSSH 8.4 and its OpenSSL into /layer, from the mirror that this root uses.
set -euo pipefail
umask 022

echo "## fetching OpenSSH 8.4"
mirror=$(awk '$1 == "deb" { print $2; exit }' /etc/apt/sources.list)
keys=$(echo /usr/share/keyrings/debian-archive-{keyring,removed-keys}.gpg | tr ' ' ,)
echo "deb [signed-by=$keys] $mirror bullseye main" >/etc/apt/sources.list
apt-get update
cd "$(mktemp -d)"
apt-get download -o APT::Sandbox::User=root {openssh-{server,client,sftp-server},libssl1.1}/bullseye
for package in *.deb; do dpkg -x "$package" unpacked; done

mkdir -p /layer/usr /layer/etc/ssh/sshd_config.d
cp -a unpacked/usr/{bin,sbin,lib} /layer/usr/
grep -v PerSourcePenalties /etc/ssh/sshd_config.d/tests.conf >/layer/etc/ssh/sshd_config.d/tests.conf
