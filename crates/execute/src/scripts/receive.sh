#!/bin/sh
# SOURCE FILES CURL_CONFIG SECRET TRIES KIND TARGET DETAIL...
# Gathers FILES, each NAME:SIZE:SHA256, in a private directory, and moves them to TARGET only when all are whole.
# Once it has printed a line, or has ended well, TARGET can be passed on.
# SECRET is a peer's key, or the CAs of a web server.
set -eu
source=$1 files=$2 config=$3 secret=$4 tries=$5 kind=$6 target=$7
shift 7

fail() { echo "$*" >&2 && exit 1; }

for stage in /opt/keelson/.partial.*; do [ -e "/proc/${stage##*.}" ] || [ ! -e "$stage" ] || rm -rf "$stage"; done
stage=/opt/keelson/.partial.$$
trap 'cd / && rm -rf "$stage"' EXIT
trap 'exit 1' HUP TERM PIPE
rm -rf "$stage" && mkdir -p /opt/keelson && mkdir -m 700 "$stage" "$stage/files"
cd "$stage/files"

# The operator has checked what it sends, and SSH keeps it intact.
from_operator() {
  for file in $files; do
    name=${file%%:*} size=${file#*:} size=${size%:*}
    dd of="$name" bs=1M count="$size" iflag=count_bytes,fullblock status=none
    [ "$(stat -c %s "./$name")" = "$size" ] || fail "$name was cut short"
  done
}

# zstd fails on a frame that is cut short, or empty.
from_operator_compressed() {
  case $files in *' '*) ;; *) zstd -dq --no-sparse -o "./${files%%:*}" && return || exit ;; esac
  for file in $files; do
    size=${file#*:} size=${size%:*}
    dd bs=1M count="$size" iflag=count_bytes,fullblock status=none | zstd -dq --no-sparse -o "./${file%%:*}"
  done
}

# NAME SHA256
verify() {
  found=$(openssl dgst -sha256 -r <"$1" 2>/dev/null || sha256sum <"$1")
  [ "${found%% *}" = "$2" ] || fail "wrong checksum: expected sha256 $2, found ${found%% *}"
}

configured_curl() { printf '%s' "$config" | curl --disable --config - --fail "$@"; }

from_peer() {
  for file in $files; do
    name=${file%%:*} size=${file#*:} size=${size%:*}
    if [ -n "$secret" ]; then
      printf '%s\n' "$secret" >../key
      configured_curl | openssl enc -d -aes-128-ctr -pbkdf2 -iter 1 -pass file:../key | head -c "$size" >"$name"
    else
      configured_curl --header "File: $name" --max-filesize "$((size + 1))" --output "./$name"
    fi
    verify "$name" "${file##*:}"
  done
}

from_web() {
  set -- --location --continue-at - --output "./${files%%:*}" --write-out '%{http_code}'
  if [ -n "$secret" ]; then
    cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem >../trusted 2>/dev/null || true
    printf '%s\n' "$secret" >>../trusted
    set -- "$@" --cacert ../trusted
  fi
  pause=1
  until status=$(configured_curl "$@" 2>../said); do
    # 33: the server cannot resume. 60: its certificate is not trusted.
    case $?:$status in
    33:* | *:416) rm -f "./${files%%:*}" ;;
    *:408 | *:429) ;;
    *:4?? | 60:*) tries=1 ;;
    esac
    [ $((tries -= 1)) -gt 0 ] || fail "$(head -n 1 ../said)"
    sleep $pause
    pause=$((pause < 30 ? pause * 2 : 60))
  done
  verify "${files%%:*}" "${files##*:}"
}

# ARCHIVE: unpacks it into $unpacked. GNU tar refuses `..` and makes links last, so nothing is written outside.
unpack() {
  unpacked=$(realpath "$(mktemp -d "$stage/XXXXXXXX")")
  said=$(tar -xf "$1" -C "$unpacked" --no-same-owner --no-same-permissions 2>&1) || fail "cannot unpack it: $said"
  case $said in *'Removing leading'*) fail "the archive reaches outside its directory: $said" ;; esac
  strays=$(find "$unpacked" -type b -print -o -type c -print -o -type l -exec sh -c '
    for link; do case $(realpath -m "$link")/ in "$0"/*) ;; *) echo "$link" ;; esac; done' "$unpacked" {} +)
  [ -z "$strays" ] || fail "the archive reaches outside its directory through ${strays#"$unpacked"/}"
}

mark() { rm -rf "${1%/*}" && mkdir -p "${1%/*}" && : >"$1"; }

# [MEMBER...]: what to take from the archive, if the host has downloaded one.
place_binaries() {
  if [ $# -gt 0 ]; then
    unpack "./${files%%:*}" && rm "./${files%%:*}"
    for member; do
      for program in "$unpacked"/$member; do
        [ -e "$program" ] || fail "it does not hold $member, as upstream's archive does"
        if [ -f "$program" ] && [ ! -L "$program" ] && [ -x "$program" ]; then mv "$program" .; fi
      done
    done
  fi
  total=0
  for size in $(stat -c %s ./*); do total=$((total + size)); done
  : >".complete-$total"
  chmod 755 . ./*
  rm -rf "$target" && mkdir -p "${target%/*}" && mv "$stage/files" "$target"
}

# OWNER MODE UNARCHIVE MARK
place_download() {
  dir=${target%/*}/
  [ ! -d "$target" ] || fail "$target is a directory"
  chown -- "$1" download && chmod "${2:-644}" download
  if [ "$3" = true ]; then
    unpack download
    chown -hR -- "$1" "$unpacked"
    [ -z "$2" ] || find "$unpacked" -type f -exec chmod "$2" {} +
    mkdir -p "$dir"
    find "$unpacked" -mindepth 1 -maxdepth 1 -exec cp -a --remove-destination -t "$dir" {} +
  fi
  # The first move may be a copy to another disk.
  mkdir -p "$dir" && mv -fT download "$target.keelson" && mv -fT "$target.keelson" "$target"
  mark "$4"
}

# CTR PLATFORM MARK NAME...: TARGET, if it is given, keeps the archive for other hosts.
place_image() {
  ctr=$1 platform=$2 mark=$3 && shift 3
  [ -z "$target" ] || ln -f image.tar "$target" || true
  # Other hosts need not wait for the import, which takes most of the time.
  echo received
  # Otherwise it reads the manifests of every platform that the processor can run, and the archive has only one.
  "$ctr" -n k8s.io images import --local --platform "$platform" image.tar >/dev/null
  for name; do "$ctr" -n k8s.io images label "$name" io.cri-containerd.pinned=pinned >/dev/null; done
  [ -z "$mark" ] || mark "$mark"
}

case $source in
operator) from_operator ;;
zstd) from_operator_compressed ;;
peer) from_peer ;;
web) from_web ;;
esac
case $kind in
binaries) place_binaries "$@" ;;
download) place_download "$@" ;;
image) place_image "$@" ;;
esac
