#!/bin/bash
# `inventory --list` against ansible-inventory.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=bench/parts/inventory.sh
source "$REPO/bench/parts/inventory.sh"

command -v ansible-inventory >/dev/null || { left_out 'ansible-inventory is not installed' && exit; }
export ANSIBLE_HOME=$WORK/ansible

ours() { measure "$KEELSON" inventory --list -i "$WORK/$1/hosts.ini"; }
theirs() { LC_ALL=C.UTF-8 measure ansible-inventory --list -i "$WORK/$1/hosts.ini" </dev/null; }

for hosts in 6 500 5000; do
  generate $hosts
  compare "inventory --list, $hosts hosts" "keelson=ours $hosts" "ansible-inventory=theirs $hosts"
done
