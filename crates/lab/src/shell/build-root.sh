#!/bin/sh
# Builds, in the current folder, the Debian root file system that all lab hosts share.
set -eu

mmdebstrap --quiet --variant=minbase \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --include='systemd systemd-sysv dbus openssh-server sudo procps kmod ca-certificates libseccomp2' \
  --include='iproute2 nftables iptables ipset conntrack ethtool haproxy keepalived' \
  --include='openssl curl socat iputils-ping zstd' \
  bookworm root
cd root

# Each host gets an identity of its own at its first boot.
rm -f etc/ssh/ssh_host_* etc/machine-id var/lib/dbus/machine-id etc/resolv.conf
# There is no DNS and no mirror: with these, asking for either fails at once.
echo 'nameserver 127.0.0.1' >etc/resolv.conf
: >etc/apt/sources.list

touch etc/default/locale
chroot . useradd --create-home --user-group --shell /bin/bash lab
echo '%lab ALL=(ALL) NOPASSWD: ALL' >etc/sudoers.d/lab
chmod 440 etc/sudoers.d/lab
echo 'AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/lab_key.pub' >etc/ssh/sshd_config.d/lab.conf

mkdir -p etc/systemd/journald.conf.d
printf '[Journal]\nReadKMsg=no\nAudit=no\n' >etc/systemd/journald.conf.d/lab.conf
# A host counts as booted once sshd answers, so nobody may be turned away after that.
ln -s /dev/null etc/tmpfiles.d/systemd-nologin.conf
chroot . systemctl --quiet disable haproxy keepalived nftables
# These act on hardware or on the kernel, which belong to the real machine.
chroot . systemctl --quiet mask systemd-binfmt proc-sys-fs-binfmt_misc.automount systemd-pstore \
  systemd-journald-audit.socket console-getty getty-static e2scrub_reap dev-hugepages.mount \
  sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount \
  apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer
# Each would hold one of the inotify instances that all hosts share.
chroot . systemctl --quiet mask systemd-ask-password-console.path systemd-ask-password-wall.path
touch etc/.updated var/.updated

# Every host copies /var/lib, so its one large folder moves out.
mv var/lib/dpkg usr/lib/dpkg-database
ln -s ../../usr/lib/dpkg-database var/lib/dpkg

# What each boot copies to its /dev.
mkdir ../dev ../dev/pts ../dev/shm
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty ../dev/
cp -a /dev/null ../dev/kmsg
ln -s pts/ptmx ../dev/ptmx
ln -s null ../dev/console
