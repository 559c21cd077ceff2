#!/bin/sh
# HOLDER ...: takes the host's lock for as long as this shell lives, unless HOLDER is empty.
if [ -n "$1" ]; then
  exec 9>>/run/keelson.lock
  # The last holder may be a run that has only just ended.
  if ! flock -w 2 9; then
    echo "locked by $(cat /run/keelson.lock)"
    exit
  fi
  echo "$1" >/run/keelson.lock
fi
shift
