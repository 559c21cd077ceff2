#!/bin/sh
# Adds conda-forge's build of one Kubernetes version to the folder of artifacts that is the current one.
# The checksums come last, so an interrupted run counts for nothing.
set -eu
version=$1 release=dl.k8s.io/release/v$1/bin/linux/amd64

rm -rf work
micromamba create --yes --quiet --prefix "$PWD/work" --override-channels --channel conda-forge \
  "kubernetes-server=$version" "kubernetes-node=$version" "kubernetes-client=$version"
mkdir -p "$release"
for program in kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
  install "work/bin/$program" "$release"
done
sha256sum "$release"/* >work/sums
cat SHA256SUMS >>work/sums
mv work/sums SHA256SUMS
rm -rf work
