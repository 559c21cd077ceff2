#!/bin/sh
# UNIT restart|reload|watch: does that, prints the time, and then waits for the operator's verdict on its health.
set -u
unit=$1 state=/var/lib/keelson since=$(date +%s)
restarts() { systemctl show -p NRestarts --value "$unit"; }
fail() {
  [ "$2" != watch ] || since=$((since - 300))
  journalctl --sync
  journalctl -q --no-pager -o cat -u "$unit" --since "@$since" -n 400 >&2
  exit 1
}

: >"$state/launched/$unit"
[ "$2" = watch ] || systemctl "$2" "$unit" 2>/dev/null || fail "$@"
date +%s.%N
(
  exec </dev/null
  sleep 1 >/dev/null 2>&1
  before=$(restarts)
  while sleep 1 >/dev/null 2>&1; do [ "$(restarts)" -lt $((before + 2)) ] || break; done
  echo it keeps exiting
) &
read -r verdict
kill $! 2>/dev/null
[ "${verdict:-}" = healthy ] || fail "$@"
: >"$state/started/$unit"
rm -f "$state/pending/$unit"
