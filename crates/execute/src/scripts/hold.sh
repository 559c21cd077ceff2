#!/bin/sh
# Stays until the operator leaves or falls silent, which frees the lock.
while [ -n "$(timeout 60 head -n 1)" ]; do :; done
