#!/bin/sh
# firewalld|ufw|close: has the firewall take up Keelson's openings, or takes them out of it.
# shellcheck disable=SC2086 # a rule is meant to be split
set -eu
rules=/etc/keelson/ufw-rules

if [ "$1" = close ]; then rm -f /etc/firewalld/policies/keelson-input.xml /etc/firewalld/policies/keelson-forward.xml; fi
if [ "$1" != ufw ] && systemctl --quiet is-active firewalld; then firewall-cmd --quiet --reload; fi
[ -f $rules ] || exit 0
[ "$1" = ufw ] || rules=/dev/null

present=$(ufw show added | sed -n 's/^ufw //p')
# A rule that the user already has stays the user's.
grep -v '^#' $rules | while read -r rule; do
  printf '%s\n' "$present" | sed 's/ comment .*//' | grep -qxF "$rule" || ufw $rule comment keelson
done
printf '%s\n' "$present" | sed -n "s/ comment 'keelson'$//p" | grep -vxFf $rules | while read -r rule; do
  case $rule in route*) ufw route delete ${rule#route } ;; *) ufw delete $rule ;; esac
done
