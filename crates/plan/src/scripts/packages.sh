#!/bin/sh
# MANAGER HTTP_PROXY HTTPS_PROXY NO_PROXY PACKAGE...
set -eu
manager=$1
[ -z "$2" ] || export http_proxy="$2"
[ -z "$3" ] || export https_proxy="$3"
[ -z "$4" ] || export no_proxy="$4"
shift 4
case $manager in
apt-get)
  export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
  # A fresh server often holds the lock for its own updates, and often has no package lists.
  install() { apt-get -qq -o DPkg::Lock::Timeout=300 install --no-remove --no-install-recommends "$@" </dev/null; }
  install "$@" 2>/dev/null || { apt-get -qq update || true; install "$@"; }
  ;;
zypper) zypper --non-interactive --quiet install --no-recommends "$@" </dev/null ;;
*) "$manager" -qy install "$@" </dev/null ;;
esac
