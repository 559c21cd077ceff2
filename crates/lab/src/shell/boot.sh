#!/bin/sh
# Runs as PID 1 in a host's folder: mounts its file systems and becomes systemd.
# Arguments: the image's folder, the host's name, its SSH user and port, then a type, options and
# folder for each cgroup hierarchy.
set -eu
image=$1 name=$2 user=$3 port=$4
shift 4
umask 022

mkdir -p root disk/upper disk/work
mount -t overlay -o "lowerdir=$image/root,upperdir=$PWD/disk/upper,workdir=$PWD/disk/work,index=off" overlay root
if [ ! -e disk/installed ]; then
  cp -aT "$image/root/var/lib" disk/lib
  cp -p ssh_host_ed25519_key ssh_host_ed25519_key.pub root/etc/ssh/
  install -m 644 ../../key.pub root/etc/ssh/lab_key.pub
  echo "Port $port" >root/etc/ssh/sshd_config.d/port.conf
  echo "$name" >root/etc/hostname
  printf '127.0.0.1 localhost\n127.0.1.1 %s\n::1 localhost\n' "$name" >root/etc/hosts
  tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
  if [ "$user" != root ]; then
    chroot root id -- "$user" || chroot root useradd --badname --create-home --gid lab --shell /bin/bash -- "$user"
  fi
  touch disk/installed
fi
# containerd cannot stack its overlays on an overlay.
mount --bind disk/lib root/var/lib
cd root

mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
for folder in dev run sys/fs/cgroup; do mount -t tmpfs -o mode=755 tmpfs $folder; done
cp -aT "$image/dev" dev
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
while [ $# -gt 0 ]; do
  mount -t "$1" -o "$2,X-mount.mkdir" "$1" "sys/fs/cgroup/$3"
  case $3 in
  *,*) for controller in $(echo "$3" | tr , ' '); do ln -s "$3" "sys/fs/cgroup/$controller"; done ;;
  esac
  shift 3
done

# Only the network's settings belong to a namespace. The rest are the real machine's, so they
# are read-only here, under private copies of those that installers and the kubelet write.
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
mkdir -p run/lab/sys/kernel/random
copied='sys/vm sys/fs sys/kernel/keys sys/kernel/panic sys/kernel/panic_on_oops sys/kernel/core_pattern
  sys/kernel/pid_max'
# Some settings cannot be read.
# shellcheck disable=SC2086
(cd proc && cp -r --parents $copied ../run/lab 2>/dev/null) || true
cat proc/sys/kernel/random/uuid >run/lab/sys/kernel/random/boot_id
# Otherwise `swapoff -a` would find the real machine's swap.
echo 'Filename Type Size Used Priority' >run/lab/swaps
touch run/lab/sysrq-trigger
for path in $copied sys/kernel/random/boot_id swaps sysrq-trigger; do
  [ ! -e "proc/$path" ] || mount --bind "run/lab/$path" "proc/$path"
done

mkdir run/lab/machine
pivot_root . run/lab/machine
umount --lazy /run/lab/machine
mount --make-rshared /
# Debian 13's systemd boots on cgroup v1 only if it is told to.
exec env -i container=keelson-lab \
  setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-mac_admin,-mac_override \
  /sbin/init SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1
