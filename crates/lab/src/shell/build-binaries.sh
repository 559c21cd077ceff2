#!/bin/sh
# Fills the current folder with conda-forge's and Debian's builds of everything but Kubernetes,
# under the paths and in the archive layouts of upstream's releases.
# Arguments: the versions of etcd, containerd, runc, the CNI plugins and CoreDNS. Needs images.sh.
set -eu
etcd=$1 containerd=$2 runc=$3 cni=$4 coredns=$5

micromamba create --yes --quiet --prefix "$PWD/work/conda" --override-channels --channel conda-forge \
  "cni-plugins=$cni" "coredns=$coredns"
# Debian 12's etcd and containerd are too old. Debian 13's run on Debian 12, but its runc does not.
mmdebstrap --quiet --variant=extract --include=containerd,etcd-server,etcd-client trixie work/new
mmdebstrap --quiet --variant=extract --include=runc,catatonit,busybox-static bookworm work/old

# ROOT PROGRAM VERSION: a file must not be named for a version that it does not hold.
expect_version() {
  chroot "$1" "$2" --version | grep -qF "$3" || { echo "Debian's $2 is no longer version $3" >&2 && exit 1; }
}
ln -sf usr/lib usr/lib64 work/new/
expect_version work/new /usr/bin/etcd "$etcd"
expect_version work/new /usr/bin/containerd "$containerd"
expect_version work/old /usr/sbin/runc "$runc"

# ARCHIVE FOLDER FILE...: a release archive that holds the files in that folder.
release() {
  archive=github.com/$1 folder=$2
  shift 2
  mkdir -p "${archive%/*}" "work/release/$folder"
  install "$@" "work/release/$folder"
  tar -C work/release --use-compress-program='gzip -1' -cf "$archive" "$folder"
  rm -r work/release
}
bin=work/new/usr/bin
release "etcd-io/etcd/releases/download/v$etcd/etcd-v$etcd-linux-amd64.tar.gz" "etcd-v$etcd-linux-amd64" \
  $bin/etcd $bin/etcdctl $bin/etcdutl
release "containerd/containerd/releases/download/v$containerd/containerd-$containerd-linux-amd64.tar.gz" bin \
  $bin/containerd $bin/containerd-shim-runc-v2 $bin/ctr
release "containernetworking/plugins/releases/download/v$cni/cni-plugins-linux-amd64-v$cni.tgz" . \
  work/conda/lib/cni/*
install -D work/old/usr/sbin/runc "github.com/opencontainers/runc/releases/download/v$runc/runc.amd64"

install -D work/old/usr/bin/catatonit work/image/pause
wrap_image pause '"/pause","-P"' '"registry.k8s.io/pause:3.10.1","registry.k8s.io/pause:3.10"'
install -D work/conda/bin/coredns work/image/coredns
wrap_image coredns '"/coredns"' "\"registry.k8s.io/coredns/coredns:v$coredns\""
wrap_busybox work/old
finish_folder
