#!/bin/bash
# The time and memory that `backup` and `restore` take for 2 GiB of etcd. Needs root, and 16 GiB of disk.
# With RECIPIENT and IDENTITY, an age public key and the file of its secret half, the backup is encrypted.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

needs_root
lab_up --control-planes 1 --set etcd.extraArgs.quota-backend-bytes=4000000000
quietly lab ssh cp1 -- 'cd /etc/kubernetes/pki/etcd && head -c 1100000 /dev/urandom | base64 -w0 >/run/filler &&
  seq 1470 | xargs -P4 -I% sh -c "etcdctl --command-timeout 60s --cacert ca.crt --cert peer.crt --key peer.key put /filler/% </run/filler"'
back_up() {
  rm -f "$WORK/large.backup"
  measure_in_lab keelson backup --out "$WORK/large.backup" ${RECIPIENT:+--recipient "$RECIPIENT"}
}
restore() { measure_in_lab keelson restore "$WORK/large.backup" ${IDENTITY:+--identity "$IDENTITY"} --yes; }
compare '2 GiB of etcd' backup=back_up restore=restore
echo "the backup has $(stat -c %s "$WORK/large.backup") bytes" >&2
