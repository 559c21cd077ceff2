#!/bin/sh
# UNIT SECONDS: stops the unit and says so. It starts again when the operator leaves, or after that long.
set -eu
unit=$1
if [ "$(systemctl show -p ActiveState --value "$unit")" != inactive ]; then
  trap 'systemctl start "$unit"' EXIT
  trap 'exit 1' HUP INT PIPE TERM
  systemctl stop "$unit"
fi
echo stopped
timeout "$2" head -n 1 >/dev/null || true
