#!/usr/bin/env bash
# `keelson inventory --list` against `reclass --inventory`, on MCP's real model grown to many workers.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

model=$SHARED/reclass/mcp-october
if [[ ! -d $model ]]; then
  left_out "the reclass benchmark needs $model"
  exit 0
fi

# COUNT: three control planes, and workers up to that many nodes.
grow() {
  local nodes=$WORK/$1/nodes index
  mkdir -p "$nodes"
  ln -s "$model/classes" "$WORK/$1/classes"
  cp "$model"/nodes/_generated/ctl0?.k8s-ha-calico.local.yml "$nodes"
  for ((index = 1; index <= $1 - 3; index++)); do
    cat >"$nodes/cmp$index.k8s-ha-calico.local.yml" <<NODE
classes: [cluster.k8s-ha-calico.kubernetes.compute]
parameters:
  _param:
    linux_system_codename: xenial
    salt_master_host: 192.168.10.90
    single_address: 172.17.$((index / 250)).$((index % 250 + 1))
    deploy_address: 172.19.$((index / 250)).$((index % 250 + 1))
  linux:
    system: {name: cmp$index, domain: k8s-ha-calico.local}
NODE
  done
}

ours() { measure "$KEELSON" inventory --list -i "$WORK/$1"; }

validate() {
  measure "$KEELSON" validate -i "$WORK/$1" --ignore kubernetes:common:addons:dashboard \
    --set kubernetes.version=1.34.3 --set 'network.podCidrs=[10.0.0.0/10]'
}

# reclass 1.7 needs the alias in `collections` that Python 3.10 dropped.
theirs() {
  measure /usr/bin/python3 -c 'import collections as c, collections.abc; c.Iterable = c.abc.Iterable
import reclass.cli; reclass.cli.main()' -b "$WORK/$1" -o json --inventory
}

has_reclass=true
/usr/bin/python3 -c 'import reclass' 2>/dev/null || { has_reclass=false && left_out "python3-reclass is not installed"; }

# reclass would take minutes for each run of the largest.
for count in 5 500 5000; do
  grow "$count"
  contenders=("keelson=ours $count" "keelson validate=validate $count")
  if $has_reclass && ((count <= 500)); then contenders+=("reclass=theirs $count"); fi
  compare "$count MCP nodes" "${contenders[@]}"
done
