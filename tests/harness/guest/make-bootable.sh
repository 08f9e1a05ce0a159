#!/bin/bash
# Adds systemd, logind and a kernel to a root file system. Emulation is slow, so whatever can be done here is.
set -euo pipefail

echo "## adding systemd and a kernel"
apt-get update
eatmydata apt-get install systemd systemd-sysv libpam-systemd dbus dbus-user-session kmod
if grep -q trixie /etc/os-release; then eatmydata apt-get install docker.io docker-cli; fi

# The kernel has the disk's driver built in, so it needs neither an initramfs nor udev.
work=$(mktemp -d)
chmod 777 "$work"
cd "$work"
apt-get download "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')"
# In forky that package only names the ones that hold the files.
dpkg-deb -f linux-image-*.deb Depends | grep -oE 'linux-(base|binary|modules)-[0-9][^ ,]+' | xargs -r apt-get download || true
for package in *.deb; do dpkg -x "$package" kernel; done
mv "$(find kernel -name 'vmlinuz*' -type f -print -quit)" /vmlinuz
cp -a kernel/usr/lib/modules /usr/lib/
depmod "$(basename kernel/usr/lib/modules/*)"
cd /
rm -rf "$work" /var/lib/apt/lists/*
apt-get clean

cat >/etc/systemd/system/harness-agent.service <<'END'
[Unit]
Description=Runs the test harness's commands

[Service]
ExecStartPre=modprobe -a virtio_pci virtio_console dummy
ExecStart=python3 -m harness.agent
WorkingDirectory=/opt
Restart=no
# A test's commands are its children, and it must outlive one that runs out of memory.
OOMPolicy=continue
StandardError=tty

[Install]
WantedBy=multi-user.target
END

rm -rf /etc/systemd/system/{multi-user,timers,getty}.target.wants
systemctl enable harness-agent ssh
systemctl mask getty.target timers.target ldconfig.service systemd-{journal-catalog-update,sysusers,firstboot}.service
systemctl mask {dev-hugepages,sys-kernel-{config,debug,tracing}}.mount modprobe@.service systemd-binfmt.service
rm -f /usr/lib/systemd/system-generators/* /etc/update-motd.d/*
systemd-machine-id-setup
: >/etc/resolv.conf
