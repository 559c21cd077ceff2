#!/bin/sh
# Fills the current folder with the one image that upstream does not publish. Needs images.sh.
set -eu
mkdir work
mmdebstrap --quiet --variant=extract --include=busybox-static bookworm work/debian
wrap_busybox work/debian
finish_folder
