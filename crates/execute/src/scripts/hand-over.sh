#!/bin/sh
# FILE: prints it and deletes it.
cat "$1" && rm "$1"
