#!/usr/bin/env bash
# Builds one program for one platform, stripped, and on Linux linked statically.
#
#   build.sh PROFILE OS ARCH PROGRAM FOLDER
set -euo pipefail

profile=$1 os=$2 arch=$3 program=$4 folder=$5

case $os/$arch in
  linux/amd64) target=x86_64-unknown-linux-gnu ;;
  linux/arm64) target=aarch64-unknown-linux-gnu ;;
  darwin/amd64) target=x86_64-apple-darwin ;;
  darwin/arm64) target=aarch64-apple-darwin ;;
  *) echo "Cannot build for $os/$arch: the architectures are amd64 and arm64." >&2 && exit 1 ;;
esac

built=${CARGO_TARGET_DIR:-target}
cargo=(cargo rustc --locked --profile "$profile" --package "$program" --bin "$program")
# These reach only the last crate, so the dependencies of an ordinary build are reused.
flags=(-C strip=symbols)
if [[ $os == linux ]]; then
  flags+=(-C target-feature=+crt-static)
fi
if [[ $target != "$(rustc --print host-tuple)" ]]; then
  built+=/$target
  cargo+=(--target "$target")
  if [[ $os == linux ]]; then
    cargo+=(--config "target.$target.linker='${target/-unknown/}-gcc'")
  fi
fi

"${cargo[@]}" -- "${flags[@]}"
mkdir -p "$folder"
install -m 755 "$built/${profile/#dev/debug}/$program" "$folder/"
