#!/usr/bin/env bash
# Puts promtool, which conda-forge does not have, into DIR/tools/bin. It comes out of Debian's package, which is not
# installed: that would start a Prometheus.
#
#   install-promtool.sh DIR
set -euo pipefail

bin=${1:?usage: install-promtool.sh DIR}/tools/bin
if [[ -x $bin/promtool ]] || command -v promtool >/dev/null; then
  exit 0
fi
if ! command -v apt-get >/dev/null; then
  echo "The tests of the alerts need promtool, which comes with Prometheus: put it on PATH" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache"
# Lists of its own, so that it needs no root.
apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
apt-get "${apt[@]}" update
# Before Debian 13 it was part of the server's package.
package=$(apt-cache "${apt[@]}" pkgnames promtool | grep -x promtool || echo prometheus)
(cd "$work" && apt-get "${apt[@]}" download "$package" && dpkg-deb --extract ./*.deb files)
install "$work/files/usr/bin/promtool" "$bin/promtool"
