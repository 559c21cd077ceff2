#!/bin/bash
# Fetching and verifying 1 GB from nginx on loopback, and the memory that bundling and installing it take.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

PATH=$PATH:/usr/sbin
command -v nginx >/dev/null || { left_out 'downloads, which need nginx' && exit; }
unset http_proxy HTTP_PROXY all_proxy ALL_PROXY
export KEELSON_CACHE=$WORK/cache KEELSON_INVENTORY=$WORK/cluster.yaml
port=$((20000 + $$ % 10000))
url=http://127.0.0.1:$port

mkdir "$WORK/www"
head -c 1G /dev/urandom >"$WORK/www/large"
head -c 1M /dev/urandom >"$WORK/www/small"
cat >"$WORK/nginx.conf" <<EOF
daemon off; master_process off; pid $WORK/nginx.pid; events {}
http {
  access_log off; sendfile on;
  $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $WORK/$kind;"; done)
  server { listen 127.0.0.1:$port; root $WORK/www; }
}
EOF
nginx -e stderr -c "$WORK/nginx.conf" &
server=$!
trap 'kill "$server"; finish' EXIT
curl -sf --retry 5 --retry-connrefused -o /dev/null "$url/small"

sum() { sha256sum <"$WORK/www/$1" | cut -c1-64; }
small=$(sum small) large=$(sum large)
# A bundle holds a whole cluster. The small file stands in for its programs, so that nothing is asked of upstream.
mkdir -p "$WORK/folder/images"
echo '{"architecture": "amd64", "os": "linux"}' >"$WORK/config.json"
echo '[{"Config": "config.json", "RepoTags": ["registry.k8s.io/pause:3.10.1"], "Layers": []}]' >"$WORK/manifest.json"
tar -C "$WORK" -cf "$WORK/folder/images/pause.tar" config.json manifest.json
cat >"$KEELSON_INVENTORY" <<EOF
apiVersion: keelson/v1
kubernetes: {version: 1.34.3}
hosts: [{name: one, address: 192.0.2.1, roles: [etcd, control-plane]}]
network: {plugin: none}
dns: {enabled: false}
artifacts:
  folder: folder
  mirror: $url
  registries: [{name: _default, server: $url}]
  downloads: [{name: large, url: $url/large, sha256: '$large'}, {name: small, url: $url/small, sha256: '$small'}]
  files:
EOF
for name in kubelet kubectl kube-{proxy,apiserver,controller-manager,scheduler} etcd containerd runc cni-plugins crictl; do
  echo "    $name: {url: $url/small, sha256: '$small'}"
done >>"$KEELSON_INVENTORY"

ours() { rm -rf "$KEELSON_CACHE" && measure "$KEELSON" artifacts fetch "$1"; }
piped() { measure sh -c "curl -sf $url/$1 | sha256sum"; }
kept() { rm -f "$WORK/kept" && measure sh -c "curl -sf $url/$1 | tee $WORK/kept | sha256sum"; }
for size in large='1 GiB' small='1 MiB'; do
  name=${size%=*}
  compare "Fetch and verify ${size#*=}" "keelson=ours $name" "curl, sha256sum=piped $name" "curl, tee, sha256sum=kept $name"
done
rm "$WORK/kept"

bundle() { measure "$KEELSON" artifacts bundle --out "$WORK/bundle"; }
unbundle() { rm -rf "$KEELSON_CACHE" && measure "$KEELSON" artifacts fetch --bundle "$WORK/bundle" large; }
quietly "$KEELSON" artifacts fetch large
compare 'Bundle 1 GiB' keelson=bundle
compare 'Verify 1 GiB from a bundle' keelson=unbundle

needs_root
unset KEELSON_INVENTORY
rm "$WORK/bundle"
# The cache holds the file by now, so the lab needs no route to the server.
download="artifacts.downloads=[{name: large, url: $url/large, sha256: '$large'}]"
install() {
  lab_up --bare --control-planes 1
  measure "$KEELSON" lab exec --name "$LAB" -- keelson apply --yes --set "$download"
}
compare 'Install one host with a download of 1 GiB' keelson=install
