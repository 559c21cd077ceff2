#!/bin/sh
# Builds, in the current folder, the Debian root file system that all lab hosts share.
# Arguments: the suite, and then for bullseye the folder of bookworm's image, or for forky the suite to take systemd from.
set -eu
suite=$1 other=$2
set -- "$suite" root

if [ "$suite" = forky ]; then
  mirror=http://deb.debian.org/debian
  # shellcheck disable=SC2016 # mmdebstrap runs the hook
  set -- --include='sudo-rs rust-coreutils' --customize-hook='mkdir "$1/packages" &&
    APT_CONFIG=$MMDEBSTRAP_APT_CONFIG env -C "$1/packages" apt-get -qq download containerd runc etcd-server etcd-client' \
    "$@" $mirror
  if [ -n "$other" ]; then
    printf 'Package: src:systemd\nPin: release n=%s\nPin-Priority: 1001\n' "$other" >systemd.pref
    set -- --setup-hook='copy-in systemd.pref /etc/apt/preferences.d' "$@" "deb $mirror $other main"
  fi
fi

mmdebstrap --quiet --variant=minbase \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --include='systemd systemd-sysv dbus openssh-server sudo procps kmod ca-certificates libseccomp2' \
  --include='iproute2 nftables iptables ipset conntrack ethtool haproxy keepalived' \
  --include='openssl curl socat iputils-ping zstd' \
  "$@"
cd root

case $suite in
bullseye)
  # A newer C library beside its own, for the packaged etcd, containerd and runc. Its loader has a cache of its own,
  # under a name of the same length.
  mkdir opt/libc
  for library in libc.so.6 libresolv.so.2 libseccomp.so.2; do cp -L "$other/root/lib/$(uname -m)-linux-gnu/$library" opt/libc; done
  sed 's|/etc/ld\.so\.cache|/opt/libc/.cache|' "$other/root/lib/$(uname -m)-linux-gnu"/ld-linux*.so.? >opt/libc/loader-for-lab.so
  chmod 755 opt/libc/loader-for-lab.so
  chroot . ldconfig -X -C /opt/libc/.cache /opt/libc
  ;;
forky)
  mv packages ..
  # As on a new Ubuntu, these come first.
  for program in usr/lib/cargo/bin/coreutils/* usr/lib/cargo/bin/sudo; do ln -s "/$program" usr/local/bin/; done
  ;;
esac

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
