#!/bin/sh
# [DIR PATTERNS]...: ends all that Keelson started, and deletes its files and what the patterns match in each
# directory, without crossing a mount. A directory goes too if that leaves it empty.
set -eu
state=/var/lib/keelson
managed() { cat $state/files 2>/dev/null || true; }
units=$(managed | sed -n 's|^/etc/systemd/system/\([^/]*\)$|\1|p')
# Mount points at or inside a path, deepest first, with the kernel's escapes undone.
mounts_in() { printf '%b\n' "$(cut -d' ' -f2 /proc/self/mounts | sed 's/\\/\\0/g')" | while IFS= read -r point; do
  case $point/ in "$1"/*) printf '%s\n' "$point" ;; esac
done | sort -r; }
# COMMAND [DIR PATTERNS]...: runs the command on the full path of each match, from inside its directory.
each_match() (
  command=$1
  shift
  while [ $# -gt 0 ]; do
    if cd -P "$1" 2>/dev/null; then
      for name in $2; do if [ -e "$name" ] || [ -L "$name" ]; then "$command" "$PWD/$name"; fi; done
    fi
    shift 2
  done
)
# Each goes on past a unit that is not there. The API server would wait for an etcd that is gone, and shims outlive containerd.
# shellcheck disable=SC2086 # it is a list
end_all() {
  systemctl --no-block stop $units || true
  systemctl kill --signal KILL $units kubepods.slice || true
  systemctl stop $units kubepods.slice || true
} 2>/dev/null
unmount() {
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    said=$(mounts_in "$1" | while IFS= read -r point; do umount "$point" || true; done 2>&1)
    left=$(mounts_in "$1")
    [ -n "$left" ] || return 0
    # A killed process holds its mounts until it has gone, and a container that was just starting may have been missed.
    end_all
    sleep 0.3
  done
  printf '%s\nnothing was deleted, because this would not unmount:\n%s\n' "$said" "$left" >&2
  exit 1
}
delete() { rm -rf --one-file-system "$1"; }

for unit in $units; do systemctl --quiet --no-reload disable "$unit" 2>/dev/null || true; done
end_all
each_match unmount "$@"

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
each_match delete "$@"
managed | while IFS= read -r file; do rm -f "$file"; done
rmdir /etc/systemd/system/kubelet.service.d /etc/systemd/system/containerd.service.d 2>/dev/null || true
rmdir /etc/kubernetes/pki/etcd /etc/kubernetes/pki /etc/kubernetes/manifests 2>/dev/null || true
while [ $# -gt 0 ]; do
  # The directory itself may be a disk of its own, which stays mounted.
  rmdir "$1" 2>/dev/null || true
  shift 2
done
# The record goes last, so that a wipe that is cut short can be run again.
each_match delete $state '*'
rmdir $state 2>/dev/null || true
systemctl daemon-reload
systemctl reset-failed
