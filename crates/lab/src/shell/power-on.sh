#!/bin/sh
# Runs in a host's new network namespace and folder. Joins its cgroups, plugs it in and starts its PID 1.
# Arguments: the lab's network namespace, the text of boot.sh, and that script's arguments.
set -eu
network=$1 boot=$2
shift 2

while read -r group; do echo $$ >"$group/cgroup.procs"; done <cgroups
# A new namespace inherits these from the real machine.
echo 0 >/proc/sys/net/ipv4/ip_forward
ip -batch interfaces
ip -netns "$network" -batch ports

# No parent stays behind: on cgroup v2, it would keep systemd from enabling controllers.
exec unshare --pid --mount --uts --ipc --cgroup \
  setsid --fork sh -c "$boot" boot "$@" </dev/null >boot.log 2>&1
