#!/bin/sh
# SYSCTL_FILE disable|keep permissive|keep MODULE...: prepares the kernel, at boot and whenever these change.
set -eu
settings=$1 swap=$2 selinux=$3
shift 3
# A container cannot load modules, and preflight has seen that its kernel has them.
for module; do modprobe -q "$module" 2>/dev/null || true; done
mkdir -p /run/keelson
while read -r name _ value; do
  case $name in '#'* | '') continue ;; */*) path=$name ;; *) path=$(printf %s "$name" | tr . /) ;; esac
  # An interface may have been renamed or taken out since.
  case $path in */accept_ra) [ -e "/proc/sys/$path" ] || continue ;; esac
  [ "$(cat "/proc/sys/$path")" = "$value" ] || printf '%s\n' "$value" >"/proc/sys/$path"
  echo "$name = $(cat "/proc/sys/$path")"
done <"$settings" >/run/keelson/sysctls
[ ! -e /etc/NetworkManager/conf.d/keelson.conf ] || systemctl --no-block reload NetworkManager || true
if [ "$swap" = disable ] && [ "$(wc -l </proc/swaps)" -gt 1 ]; then swapoff -a; fi
if [ "$(cat /sys/fs/selinux/enforce 2>/dev/null)" = 1 ]; then
  [ "$selinux" = keep ] || setenforce 0
  # The policy lets these two use only the web's ports. Not every policy has the switches.
  for program in haproxy keepalived; do setsebool "${program}_connect_any" on 2>/dev/null || true; done
fi
