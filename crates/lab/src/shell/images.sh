#!/bin/sh
# Functions for the scripts that fill a folder of artifacts.

# NAME ENTRYPOINT REFERENCES: turns work/image into images/NAME.tar, in the format of `docker save`.
# The last two are the insides of JSON lists.
wrap_image() {
  mkdir -p images work/archive
  install -d -m 1777 work/image/tmp
  tar -C work/image --sort=name --mtime=@0 --numeric-owner -cf work/archive/layer.tar .
  cat >work/archive/config.json <<JSON
{"architecture":"$(dpkg --print-architecture)","os":"linux",
 "config":{"Entrypoint":[$2],"Env":["PATH=/usr/local/bin:/usr/bin:/bin"]},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(sha256sum <work/archive/layer.tar | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[$3],\"Layers\":[\"layer.tar\"]}]" >work/archive/manifest.json
  tar -C work/archive --mtime=@0 -cf "images/$1.tar" manifest.json config.json layer.tar
  rm -r work/image work/archive
}

# ROOT: where Debian's busybox-static is unpacked.
wrap_busybox() {
  install -D "$1/bin/busybox" work/image/bin/busybox
  for applet in $(work/image/bin/busybox --list); do
    [ "$applet" = busybox ] || ln -s busybox "work/image/bin/$applet"
  done
  mkdir work/image/etc work/image/root
  printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >work/image/etc/passwd
  printf 'root:x:0:\nnogroup:x:65534:\n' >work/image/etc/group
  echo 'hosts: files dns' >work/image/etc/nsswitch.conf
  wrap_image busybox '' '"docker.io/library/busybox:lab"'
}

finish_folder() {
  rm -rf work
  sums=$(find . -type f -printf '%P\n' | sort | xargs sha256sum)
  echo "$sums" >SHA256SUMS
}
