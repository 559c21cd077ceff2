#!/bin/sh
# AUTHORITIES: runs curl with the config on standard input, trusting that PEM text beside the host's own.
set -eu
if [ -z "$1" ]; then
  exec curl --disable --config -
fi
exec 3<&0
{
  cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem 2>/dev/null || true
  printf '%s\n' "$1"
} | {
  trusted=$(mktemp)
  trap 'rm -f "$trusted"' EXIT
  cat >"$trusted"
  curl --disable --config - --cacert "$trusted" <&3
}
