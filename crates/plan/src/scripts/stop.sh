#!/bin/sh
# UNIT...: stops those that exist, and keeps them from starting at boot.
set -eu
for unit; do
  [ ! -e "/etc/systemd/system/$unit" ] || systemctl --quiet disable --now "$unit"
done
