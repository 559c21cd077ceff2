#!/bin/sh
# UNIT...: stops those that exist, and keeps them from starting at boot.
set -eu
for unit; do
  [ -e "/etc/systemd/system/$unit" ] || continue
  systemctl --quiet disable "$unit"
  # Without a quorum, the API server and etcd wait long for what cannot happen.
  timeout 10 systemctl stop "$unit" || systemctl kill --signal KILL "$unit" || true
  systemctl stop "$unit"
done
