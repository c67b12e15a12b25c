#!/bin/sh
# Checks what motd.sh did. The last lines of a failing check reach `kubectl describe`, so they say what is wrong.
set -eu

motd=/etc/motd.d/nodewright

fail() {
  echo "$1" >&2
  exit 1
}

case $1 in
  apply | upgrade)
    [ -d /etc/motd.d ] || fail "/etc/motd.d is missing"
    ;;
  config | post-interrupt)
    [ -f "$motd" ] || fail "$motd is missing"
    if grep -q '.\{81\}' "$motd"; then
      fail "the message is wider than 80 columns"
    fi
    ;;
  uninstall)
    [ ! -e "$motd" ] || fail "$motd is still there"
    ;;
esac
