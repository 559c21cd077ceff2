#!/bin/bash
# Installs a cluster on three fresh lab hosts, each control plane, etcd and worker, runs again with nothing to do,
# and adds a worker. The peers are the tuned kubeadm script in ../shared/lab, and Kubespray. Needs root.
# Kubespray takes a quarter of an hour, so it runs KUBESPRAY_RUNS times, by default once.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=bench/parts/kubeadm.sh
source "$REPO/bench/parts/kubeadm.sh"
# shellcheck source=bench/parts/kubespray.sh
source "$REPO/bench/parts/kubespray.sh"

needs_root
INSTALL='1. Install three control planes' AGAIN='2. Nothing to do' GROW='3. Add a worker'

with_keelson() {
  local install roles=(--set 'hosts.*.roles=[control-plane, etcd, worker]' --set 'hosts.w1.roles=[worker]')
  lab_up --bare --workers 1 "${roles[@]}"
  lab exec -- keelson convert --set hosts.w1=null >"$WORK/three.yaml"
  local three=(env -u KEELSON_SET "KEELSON_INVENTORY=$WORK/three.yaml")
  row "$INSTALL" keelson
  measure_in_lab "${three[@]}" keelson apply --yes
  if [[ -e $WORK/$CURRENT ]]; then
    # The kubeadm script ends with this DaemonSet, where `apply` ends with CoreDNS.
    install=$(tail -n 1 "$samples")
    row "$INSTALL" 'keelson, then a DaemonSet'
    # shellcheck disable=SC2016
    measure_in_lab "${three[@]}" sh -ec 'kubectl apply -f "$0"
      kubectl wait --for=jsonpath={.status.numberReady}=3 daemonset/probe --timeout=180s' "$RECIPE/probe.yaml"
    sed -i "\$ c $(echo "$install $(tail -n 1 "$samples")" | awk '{ print $1 + $4, $2 + $5, $3 }')" "$samples"
  fi
  row "$AGAIN" keelson
  measure_in_lab "${three[@]}" keelson apply --yes
  row "$GROW" keelson
  measure_in_lab keelson apply --yes
}

with_kubeadm() {
  lab_up --bare
  row "$INSTALL" 'kubeadm script'
  LAB_DIR=$WORK/$CURRENT measure_in_lab "$RECIPE/kubeadm.sh" "$LAB"
  local install
  install=$(tail -n 1 "$samples")
  row "$AGAIN" "the kubeadm script's install"
  echo "$install" >>"$samples"
}

with_kubespray() {
  kubespray_lab
  row "$INSTALL" Kubespray
  playbook cluster.yml
  row "$AGAIN" Kubespray
  playbook cluster.yml
  echo 'w1 ansible_host=10.77.0.21 ip=10.77.0.21' >>"$WORK/inventory/hosts.ini"
  row "$GROW" Kubespray
  playbook scale.yml --limit w1
}

kubeadm_runs=0 kubespray_runs=0
if has_kubeadm; then
  prepare_kubeadm $CURRENT
  kubeadm_runs=$RUNS
  ! has_kubespray || kubespray_runs=${KUBESPRAY_RUNS:-1}
fi
for ((run = 0; run < RUNS; run++)); do
  with_keelson
  ((run >= kubeadm_runs)) || with_kubeadm
  ((run >= kubespray_runs)) || with_kubespray
done
report
