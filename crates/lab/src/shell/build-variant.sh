#!/bin/sh
# Fills the current folder with the packaged artifacts, less those that one system needs in another form.
# Arguments: their folder, that of the system's image, its suite, and the versions of etcd, containerd and runc.
set -eu
shared=$1 image=$2 suite=$3 etcd=$4 containerd=$5 runc=$6
etcd_archive=github.com/etcd-io/etcd/releases/download/v$etcd/etcd-v$etcd-linux-amd64.tar.gz
containerd_archive=github.com/containerd/containerd/releases/download/v$containerd/containerd-$containerd-linux-amd64.tar.gz
runc_file=github.com/opencontainers/runc/releases/download/v$runc/runc.amd64
etcd_folder=etcd-v$etcd-linux-amd64

ln -s "$shared/dl.k8s.io" "$shared/images" .
cp -as "$shared/github.com" .
mkdir -p work/bin "work/$etcd_folder" "${etcd_archive%/*}" "${containerd_archive%/*}" "${runc_file%/*}"
if [ "$suite" = bullseye ]; then
  tar -C work -xf "$etcd_archive"
  tar -C work -xf "$containerd_archive"
  cp "$runc_file" work/runc
  # The image has this loader, whose name is as long as the usual one's.
  sed -i 's|/lib64/ld-linux-x86-64\.so\.2|/opt/libc/loader-for-lab.so|' work/runc work/*/*
else
  for named in "containerd_$containerd" "runc_$runc" "etcd-server_$etcd" "etcd-client_$etcd"; do
    set -- "$image/packages/$named"[!0-9]*.deb
    [ -f "$1" ] || { echo "Debian's ${named%_*} is no longer version ${named#*_}" >&2 && exit 1; }
    dpkg-deb --extract "$1" work/debian
  done
  (cd work/debian/usr/bin && mv containerd containerd-shim-runc-v2 ctr ../../../bin && mv etcd etcdctl etcdutl "../../../$etcd_folder")
  cp work/debian/usr/bin/runc work/runc
fi

rm -f "$etcd_archive" "$containerd_archive" "$runc_file"
tar -C work --use-compress-program='gzip -1' -cf "$etcd_archive" "$etcd_folder"
tar -C work --use-compress-program='gzip -1' -cf "$containerd_archive" bin
mv work/runc "$runc_file"
rm -r work
sha256sum "$etcd_archive" "$containerd_archive" "$runc_file" >own-sums
