#!/bin/bash
# `status` on three control planes, and again with 2,000 more Nodes that are copies of a real one. Needs root.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

needs_root
# The copies have no kubelet, and would otherwise turn unready while they are timed.
lab_up --set 'network.podCidrs=[10.128.0.0/12]' --set kubernetes.controllerManager.extraArgs.node-monitor-grace-period=1h
status() { measure_in_lab keelson status; }
compare 'status, 3 Nodes' keelson=status

node=$(lab exec -- kubectl get node cp1 -o 'jsonpath={.status}')
for number in $(seq 2000); do
  printf '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "copy%s"}, "status": %s}\n' \
    "$number" "${node//10.77.0.11/10.78.$((number / 250)).$((number % 250 + 1))}"
done >"$WORK/nodes.json"
quietly lab exec -- kubectl create --validate=false -f "$WORK/nodes.json"
compare 'status, 2,003 Nodes' keelson=status
