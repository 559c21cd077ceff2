#!/bin/bash
# `plan` over real SSH, for hosts with no cluster yet, from a shell that allows 1,024 open files. Needs root.
# CPU time is that of Keelson and its ssh processes. The hosts' own work shares the same cores.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

needs_root
plan() { measure_in_lab sh -c 'ulimit -Sn 1024 && exec keelson plan'; }
for hosts in 10 50 200; do
  lab_up --bare --workers $((hosts - 3)) --set 'network.podCidrs=[10.128.0.0/12]'
  compare "plan, $hosts hosts" keelson=plan
done
