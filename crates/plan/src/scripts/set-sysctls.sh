#!/bin/sh
# [NAME VALUE]...: gives each sysctl that value, unless it has it.
set -eu
while [ $# -gt 0 ]; do
  case $1 in */*) path=/proc/sys/$1 ;; *) path=/proc/sys/$(printf %s "$1" | tr . /) ;; esac
  [ "$(tr -s '\t' ' ' <"$path")" = "$2" ] || printf '%s\n' "$2" >"$path"
  shift 2
done
