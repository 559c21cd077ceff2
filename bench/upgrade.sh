#!/bin/bash
# Upgrades three control planes, each with etcd and a DaemonSet's pod, by a minor version. Needs root.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=bench/parts/kubeadm.sh
source "$REPO/bench/parts/kubeadm.sh"

needs_root
PREVIOUS=1.33.4

with_keelson() {
  lab_up --set kubernetes.version=$PREVIOUS
  if [[ -e $WORK/$CURRENT ]]; then
    quietly lab exec -- kubectl apply -f "$RECIPE/probe.yaml"
    quietly lab exec -- kubectl rollout status daemonset/probe --timeout=180s
  fi
  measure_in_lab keelson apply --yes --set kubernetes.version=$CURRENT
}

with_kubeadm() {
  lab_up --bare
  LAB_DIR=$WORK/$PREVIOUS quietly lab exec -- "$WORK/$PREVIOUS/kubeadm.sh" "$LAB"
  sync
  measure_in_lab bash "$REPO/bench/parts/kubeadm-upgrade.sh" "$WORK/$CURRENT" $CURRENT
}

contenders=(keelson=with_keelson)
if has_kubeadm; then
  prepare_kubeadm $PREVIOUS
  prepare_kubeadm $CURRENT
  contenders+=('kubeadm upgrade=with_kubeadm')
fi
compare "Upgrade from $PREVIOUS to $CURRENT" "${contenders[@]}"
