#!/bin/bash
# `exec` on 50 hosts against `ansible -m shell`, as it comes and tuned. Every run makes its own connections. Needs root.
# The hosts' own work shares the same cores.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=bench/parts/python.sh
source "$REPO/bench/parts/python.sh"

needs_root
command -v ansible >/dev/null || { left_out 'ansible is not installed' && exit; }

fetch_python
lab_up --bare --workers 47 --set 'network.podCidrs=[10.128.0.0/12]'
printf '%s\n' cp{1..3} w{1..47} >"$WORK/hosts"
while read -r host; do give_python "$host"; done <"$WORK/hosts"

# shellcheck disable=SC2016 # it is the lab's variable
ssh_config=$(lab exec -- sh -c 'echo "${KUBECONFIG%/*}/ssh_config"')
export ANSIBLE_HOME=$WORK/ansible ANSIBLE_SSH_COMMON_ARGS="-F $ssh_config"
export ANSIBLE_SSH_CONTROL_PATH_DIR=$WORK/sockets

ours() { measure_in_lab keelson exec -- 'uname -r'; }
# VARIABLE=VALUE...
theirs() {
  measure_in_lab env LC_ALL=C.UTF-8 "$@" ansible all -i "$WORK/hosts" -m shell -a 'uname -r' </dev/null
  for socket in "$WORK"/sockets/*; do ssh -S "$socket" -O exit any 2>/dev/null || true; done
}
# Python compiles its library at the first run on each host.
row 'warming up' ansible
theirs ANSIBLE_FORKS=50
rm "$WORK"/.samples.* "$WORK/.rows"

python=ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3
compare 'a command on 50 hosts' keelson=ours 'ansible as it comes=theirs' "ansible, told where Python is=theirs $python" \
  "ansible, also with 50 forks and pipelining=theirs $python ANSIBLE_FORKS=50 ANSIBLE_PIPELINING=1"
