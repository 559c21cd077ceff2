#!/bin/bash
# The commands of day two, on three control planes and again among INSTALLED hosts, by default 30. Needs root.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

needs_root
# ARGUMENT...
timed() { measure_in_lab keelson "$@"; }
# Each run needs a change of its own.
changed() { echo "--set=hosts.*.labels.bench=run$run"; }
save_plan() { timed plan "$(changed)" --out "$WORK/plan"; }
apply_plan() { timed apply "$(changed)" --plan "$WORK/plan" --yes -o json; }
issue() { timed kubeconfig --for "user$run" --role view --out "$WORK/user$run.conf"; }
revoke() { timed access revoke "user$run" --yes; }
move_leader() { timed etcd move-leader "cp$((run % 3 + 1))" --yes; }
back_up() { rm -f "$WORK/backups/keelson.backup" && timed backup --out "$WORK/backups/keelson.backup"; }

mkdir "$WORK/backups"
for hosts in 3 "${INSTALLED:-30}"; do
  rm -f "$WORK"/user*.conf
  lab_up --workers $((hosts - 3)) --set 'network.podCidrs=[10.128.0.0/12]'
  compare "$hosts hosts" \
    'plan -o markdown=timed plan -o markdown' \
    'plan --out, for a label on every Node=save_plan' \
    'apply --plan -o json=apply_plan' \
    'exec=timed exec -- true' \
    'logs kubelet=timed logs kubelet' \
    'ssh=timed ssh cp1 -- true' \
    'kubeconfig --for=issue' \
    'access list=timed access list' \
    'access revoke=revoke' \
    'etcd move-leader=move_leader' \
    'etcd defrag=timed etcd defrag --yes' \
    'backup=back_up' \
    'reboot --if-required, with none required=timed reboot --if-required --yes' \
    'roll, on one host=timed roll --limit cp2 --yes -- true'
done
