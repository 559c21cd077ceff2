#!/bin/sh
# LEFTOVER...: stops each unit, and deletes each interface (named by its path in /sys) and file.
set -eu
for leftover; do
  case $leftover in
  /sys/class/net/*) [ ! -e "$leftover" ] || ip link delete "${leftover##*/}" ;;
  /*) rm -f "$leftover" ;;
  *) systemctl --quiet disable --now "$leftover" ;;
  esac
done
systemctl daemon-reload
