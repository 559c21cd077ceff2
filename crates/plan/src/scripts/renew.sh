#!/bin/sh
# DAYS [AUTHORITY FILE]...: signs again each certificate that has less than half of DAYS left.
# The keys stay, and every component reads its certificates again by itself, so nothing restarts.
set -eu
days=$1
shift
exec 9>/run/keelson-write.lock
flock 9
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

embedded() { sed -n "s/^ *client-$1-data: *//p" "$file" | tr -d "\"'" | base64 -d; }

while [ $# -gt 0 ]; do
  authority=$1 file=$2
  shift 2
  case $file in
  *.conf) embedded certificate >"$work/old" && embedded key >"$work/key" ;;
  *) cp "$file" "$work/old" && cp "${file%.crt}.key" "$work/key" ;;
  esac
  openssl x509 -in "$work/old" -noout -checkend $((days * 43200)) >/dev/null && continue
  # OpenSSL before 3 signs only what is self-signed.
  openssl x509 -in "$work/old" -signkey "$work/key" -out "$work/self"
  openssl x509 -in "$work/self" -CA "$authority-signer.crt" -CAkey "$authority.key" -days "$days" \
    -set_serial "0x$(openssl rand -hex 16)" -out "$work/new"
  sed '1,/END CERTIFICATE/d' "$work/old" >>"$work/new"
  cp -p "$file" "$file.renewed"
  case $file in
  *.conf) sed -i "s|\(client-certificate-data:\).*|\1 $(base64 -w0 "$work/new")|" "$file.renewed" ;;
  *) cat "$work/new" >"$file.renewed" ;;
  esac
  sync "$file.renewed"
  mv "$file.renewed" "$file"
  echo "renewed $file"
done
