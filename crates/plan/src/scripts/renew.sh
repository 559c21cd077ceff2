#!/bin/sh
# DAYS [AUTHORITY FILE]...: signs again each certificate that has less than half of DAYS left, or than SECONDS_LEFT.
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
  openssl x509 -in "$work/old" -noout -checkend "${SECONDS_LEFT:-$((days * 43200))}" >/dev/null && continue
  {
    printf '%s\n' basicConstraints=critical,CA:FALSE keyUsage=critical,digitalSignature authorityKeyIdentifier=keyid
    for extension in extendedKeyUsage subjectAltName; do
      openssl x509 -in "$work/old" -noout -ext $extension 2>/dev/null | sed -n "s/IP Address/IP/g; 2s/^ */$extension=/p"
    done
  } >"$work/extensions"
  openssl x509 -in "$work/old" -x509toreq -signkey "$work/key" -out "$work/request"
  openssl x509 -req -in "$work/request" -CA "$authority-signer.crt" -CAkey "$authority.key" -days "$days" \
    -extfile "$work/extensions" -set_serial "0x$(openssl rand -hex 16)" -out "$work/new"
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
