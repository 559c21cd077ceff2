#!/bin/sh
# Ends once no command or hook of the user's is running.
flock -s /run/keelson-command.lock true
