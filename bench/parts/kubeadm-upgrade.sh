#!/bin/bash
# FOLDER VERSION: upgrades the three hosts of kubeadm.sh as kubeadm's manual says, with that folder's programs and
# images. Runs inside the lab. It saves what time it can: all hosts get their files at once, and etcd is left alone.
set -euo pipefail
folder=$1 version=$2 lab=$(dirname "$KUBECONFIG")
on() {
  ssh -F "$lab/ssh_config" -c aes128-gcm@openssh.com -o ControlMaster=auto -o ControlPath="$folder/%h" \
    -o ControlPersist=20 "10.77.0.1$1" "${@:2}"
}
on 1 cat /etc/kubernetes/admin.conf >"$folder/admin.conf"
kubectl() { "$folder/bin/kubectl" --kubeconfig "$folder/admin.conf" --cache-dir "$folder" "$@"; }

stage() {
  tar c -C "$folder/bin" kubeadm kubelet | on "$1" 'mkdir /root/new && tar x -C /root/new'
  for image in "$folder"/images/{kube-*,pause.tar}; do on "$1" ctr -n k8s.io images import - <"$image"; done
}
jobs=()
for host in 1 2 3; do
  stage $host &
  jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done

for host in 1 2 3; do
  action=node
  ((host > 1)) || action="apply --yes v$version"
  on $host "/root/new/kubeadm upgrade $action --etcd-upgrade=false --ignore-preflight-errors=all"
  kubectl drain cp$host --ignore-daemonsets
  on $host 'mv /root/new/* /usr/local/bin && systemctl restart kubelet'
  kubectl wait --for=jsonpath='{.status.nodeInfo.kubeletVersion}'="$(on $host kubelet --version | cut -d' ' -f2)" \
    node/cp$host --timeout=180s
  kubectl uncordon cp$host
done
kubectl -n kube-system rollout status daemonset/kube-proxy --timeout=180s
