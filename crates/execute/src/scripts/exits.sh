#!/bin/sh
# UNIT TIMES: prints a line once systemd has had to start the unit again that often. Ends with its standard input.
unit=$1
restarts() { systemctl show -p NRestarts --value "$unit"; }
most=$(($(restarts) + $2))
(
  exec </dev/null
  while sleep 1 >/dev/null 2>&1; do [ "$(restarts)" -lt $most ] || break; done
  echo exited
) &
read -r _
kill $! 2>/dev/null
