#!/bin/bash
# Installs a cluster on three fresh lab hosts, each control plane, etcd and worker, until `apply` returns. Then
# waits for a DaemonSet to be ready on all three, and applies again with nothing to change. The peer is the
# tuned kubeadm script in ../shared/lab, on the same kind of host, which ends with such a DaemonSet. Needs root.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

((EUID == 0)) || { left_out 'labs need root' && exit; }
recipe=$SHARED/lab

cat >"$WORK/probe.yaml" <<'YAML'
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: web}
spec:
  selector: {matchLabels: {name: web}}
  template:
    metadata: {labels: {name: web}}
    spec:
      containers: [{name: web, image: "busybox:lab", command: [httpd, -f, -h, /tmp]}]
YAML

keelson_install() {
  lab_up --bare
  sync
  measure "$KEELSON" lab exec --name "$LAB" -- keelson apply --yes
}

# Goes on with the same cluster, and counts the install's time too.
keelson_with_pods() {
  local install
  install=$(tail -n 1 "$WORK/.samples.0")
  # shellcheck disable=SC2016
  measure "$KEELSON" lab exec --name "$LAB" -- sh -ec 'kubectl apply -f "$0"
    kubectl wait --for=jsonpath={.status.numberReady}=3 daemonset/web --timeout=180s' "$WORK/probe.yaml"
  sed -i "\$ c $(echo "$install $(tail -n 1 "$samples")" | awk '{ print $1 + $4, $2 + $5, $3 }')" "$samples"
}

keelson_unchanged() { measure "$KEELSON" lab exec --name "$LAB" -- keelson apply --yes; }

# The script takes its programs and images from a folder that the recipe beside it fills.
prepare_kubeadm() {
  local built=/var/cache/keelson/bench-kubeadm
  if [[ ! -e $built/complete ]]; then
    rm -rf --one-file-system "$built"
    install -d -m 700 "$built"
    LAB_DIR=$built quietly unshare --mount "$recipe/machines.sh" image
    LAB_DIR=$built quietly unshare --mount "$recipe/artifacts.sh"
    touch "$built/complete"
  fi
  mkdir -p "$WORK/run/$LAB"
  ln -s "$built"/{bin,cni,images} "$WORK"
  ln -s "/var/lib/keelson-lab/$LAB/ssh_config" "$WORK/run/$LAB"
}

kubeadm_install() {
  lab_up --bare
  sync
  LAB_DIR=$WORK measure "$KEELSON" lab exec --name "$LAB" -- "$recipe/kubeadm.sh" "$LAB"
}

contenders=(keelson=keelson_install 'keelson, then a DaemonSet=keelson_with_pods' 'keelson, no change=keelson_unchanged')
if [[ -x $recipe/kubeadm.sh ]]; then
  prepare_kubeadm
  contenders+=(kubeadm=kubeadm_install)
else
  left_out "kubeadm, since there is no $recipe"
fi
compare 'install, 3 control planes' "${contenders[@]}"
