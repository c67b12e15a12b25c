#!/bin/sh
# Sets a message of the day, and keeps a journal of what it did. Runs on the host, as root.
set -eu

motd=/etc/motd.d/nodewright
journal=/var/log/nodewright-motd

case $1 in
  apply)
    mkdir -p /etc/motd.d
    echo "installed" >"$journal"
    ;;
  upgrade)
    echo "upgraded from $PREVIOUS_VERSION to $CURRENT_VERSION" >>"$journal"
    ;;
  config)
    cp "$SKYHOOK_DIR/configmaps/message" "$motd"
    ;;
  post-interrupt)
    echo "running on boot $(cat /proc/sys/kernel/random/boot_id)" >>"$journal"
    ;;
  uninstall)
    rm -f "$motd" "$journal"
    ;;
esac
