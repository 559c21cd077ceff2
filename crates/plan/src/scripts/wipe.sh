#!/bin/sh
# FOLDER...: ends all that Keelson started, deletes its files, and empties the folders without crossing a mount.
set -eu
state=/var/lib/keelson
managed() { cat $state/files 2>/dev/null || true; }
units=$(managed | sed -n 's|^/etc/systemd/system/||p')
# Mount points inside a folder, deepest first, with the kernel's escapes undone.
mounts_in() { printf '%b\n' "$(cut -d' ' -f2 /proc/self/mounts | sed 's/\\/\\0/g')" | while IFS= read -r point; do
  case $point in "$1"/*) printf '%s\n' "$point" ;; esac
done | sort -r; }
real() { readlink -f "$1" || printf '%s\n' "$1"; }

for unit in $units; do systemctl --quiet --no-reload disable "$unit" 2>/dev/null || true; done
# Each goes on past a unit that is not there. The API server would wait for an etcd that is gone, and shims outlive containerd.
# shellcheck disable=SC2086 # it is a list
{
  systemctl --no-block stop $units || true
  systemctl kill --signal KILL $units kubepods.slice || true
  systemctl stop $units kubepods.slice || true
} 2>/dev/null

for folder; do
  folder=$(real "$folder")
  mounts_in "$folder" | while IFS= read -r point; do umount "$point" || true; done
  left=$(mounts_in "$folder")
  if [ -n "$left" ]; then
    printf 'nothing was deleted, because this would not unmount:\n%s\n' "$left" >&2
    exit 1
  fi
done

case $units in *kubelet*)
  for proxy in /opt/keelson/kube-proxy/*/kube-proxy; do "$proxy" --cleanup >/dev/null 2>&1 || true; done
  for space in /run/netns/cni-*; do ip netns delete "${space##*/}" 2>/dev/null || true; done
  for link in cni0 kube-ipvs0 /sys/class/net/flannel[.-]* /sys/class/net/*.calico /sys/class/net/*.cali; do
    ip link delete "${link##*/}" 2>/dev/null || true
  done
  # A kube-vip that is killed keeps the address, and two hosts would answer for it.
  [ ! -f /etc/keelson/virtual-ip ] || ip address flush to "$(cat /etc/keelson/virtual-ip)"
  for family in 4 6; do
    for protocol in 75 76 80 bird; do ip -$family route flush proto $protocol 2>/dev/null || true; done
    for table in keelson calico; do nft delete table "ip${family#4}" $table 2>/dev/null || true; done
  done
  ;;
esac

[ ! -f /etc/keelson/firewall.sh ] || sh /etc/keelson/firewall.sh close >/dev/null
managed | while IFS= read -r file; do rm -f "$file"; done
# The record goes last, so that a wipe that is cut short can be run again.
for folder in "$@" $state; do
  [ -d "$folder" ] || continue
  # The folder itself may be a disk of its own, which stays mounted.
  rm -rf --one-file-system "${folder:?}"/* "$folder"/.[!.]* "$folder"/..?*
  rmdir "$folder" 2>/dev/null || true
done
systemctl daemon-reload
systemctl reset-failed
