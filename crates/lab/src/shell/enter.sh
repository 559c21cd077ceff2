#!/bin/sh
# Runs a command with a lab's host names and no DNS, in a mount namespace of its own.
# Arguments: the lab's folder, then the command.
set -eu
for file in hosts resolv.conf; do
  [ ! -e "/etc/$file" ] || mount --bind "$1/etc/$file" "/etc/$file"
done
shift
exec "$@"
