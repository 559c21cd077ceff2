#!/bin/sh
# A lab's kubectl. Its first run after an install saves the cluster's credentials.
set -eu
lab=${0%/bin/kubectl}
if [ "${KUBECONFIG:-}" = "$lab/kubeconfig" ] && [ ! -s "$KUBECONFIG" ]; then
  credentials=$(keelson kubeconfig </dev/null)
  (umask 077 && printf '%s\n' "$credentials" >"$KUBECONFIG.$$")
  mv "$KUBECONFIG.$$" "$KUBECONFIG"
fi
exec "$lab/libexec/kubectl" "$@"
