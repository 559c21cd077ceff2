#!/bin/bash
# Backups to a bucket, a restore from there, key rotations and a drill, on three control planes with no Secret and
# with SECRETS of 4 KiB each, by default 10,000. The bucket is SeaweedFS's, in the lab. Needs root.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

needs_root
command -v weed >/dev/null || { left_out 'recovery, since scripts/setup has not installed SeaweedFS' && exit; }
export AWS_ACCESS_KEY_ID=bench AWS_SECRET_ACCESS_KEY=bench AWS_ENDPOINT_URL=http://10.77.0.1:8333
quietly age-keygen -o "$WORK/key"
recipient=$(age-keygen -y "$WORK/key")

# It ends with the lab.
serve_bucket() {
  rm -rf "$WORK/weed" && mkdir "$WORK/weed"
  lab exec -- env -C "$WORK/weed" weed server -dir=. -ip=10.77.0.1 -master.peers=none -master.volumeSizeLimitMB=256 \
    -volume.max=20 -s3 -s3.localSocket=s3.sock -filer.localSocket=filer.sock >/dev/null 2>&1 &
  quietly lab exec -- curl -fsS --retry 60 --retry-delay 1 --retry-all-errors -XPUT --user bench:bench \
    --aws-sigv4 aws:amz:us-east-1:s3 -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$AWS_ENDPOINT_URL/bench"
}

# COUNT
add_secrets() {
  head -c $(($1 * 4096)) /dev/urandom | base64 -w 5464 |
    awk '{ printf "{\"apiVersion\": \"v1\", \"kind\": \"Secret\", \"metadata\": {\"name\": \"s%d\"}, \"data\": {\"k\": \"%s\"}}\n", NR, $0 }' >"$WORK/secrets"
  (cd "$WORK" && split -n l/8 secrets part.)
  # shellcheck disable=SC2016
  quietly lab exec -- sh -c 'printf "%s\0" "$0"/part.* | xargs -0 -P8 -n1 kubectl create --validate=false -f' "$WORK"
}

cluster_up() {
  lab_up --control-planes 3
  ((secrets == 0)) || add_secrets "$secrets"
}

# ARGUMENT...
timed() { measure_in_lab keelson "$@"; }
back_up() { timed backup --out "s3://bench/run$run" --recipient "$recipient"; }
restore() { timed restore "s3://bench/run$run" --identity "$WORK/key" --yes; }
# In a new cluster, since clients whose API server has just restarted several times are slow to come back.
rotate() {
  cluster_up
  timed certs "$1" --yes
}
drill() {
  quietly lab down
  measure "$KEELSON" lab up --name "$LAB" -i "$WORK/cluster.yaml" --from-backup "$WORK/drill.backup"
}

for secrets in 0 "${SECRETS:-10000}"; do
  cluster_up
  serve_bucket
  compare "$secrets Secrets" \
    'backup --out s3://=back_up' \
    'backup list=timed backup list s3://bench' \
    'restore s3://=restore'
  rm -f "$WORK/drill.backup"
  quietly lab exec -- keelson backup --out "$WORK/drill.backup"
  lab exec -- keelson convert >"$WORK/cluster.yaml"
  compare "$secrets Secrets" 'lab up --from-backup=drill'
  compare "$secrets Secrets" \
    'certs rotate-encryption-key=rotate rotate-encryption-key' \
    'certs rotate-service-account-key=rotate rotate-service-account-key'
done
