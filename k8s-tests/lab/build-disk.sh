#!/usr/bin/env bash
# Builds the disk that the lab's virtual machines boot from: Debian 12 with GRUB, systemd and containerd, and the files
# in machine/. It does nothing if the disk was built from the same files. MIRROR names a Debian mirror.
#
#   build-disk.sh DISK
set -euo pipefail

# No procps, as on hosts whose distribution has no init script of that name. No grub-pc, whose install script looks for
# a disk on the building machine.
PACKAGES=linux-image-cloud-amd64,zstd,grub-pc-bin,grub2-common,systemd-sysv,udev,dbus,kmod
PACKAGES+=,containerd,containernetworking-plugins,iptables

disk=$(realpath --canonicalize-missing "${1:?usage: build-disk.sh DISK}")
cd "$(dirname "$0")"
inputs=$(find build-disk.sh machine -type f -print0 | sort -z | xargs -0 sha256sum)
if [[ -f $disk && -f $disk.inputs && $(<"$disk.inputs") == "$inputs" ]]; then
  exit 0
fi
if [[ $EUID != 0 || $(uname -m) != x86_64 ]] || ! hash mmdebstrap sfdisk mke2fs; then
  echo "Building the disk needs root on x86-64, mmdebstrap, fdisk and e2fsprogs: see docs/development.md" >&2
  exit 1
fi

echo "Building $disk" >&2
mkdir -p "$(dirname "$disk")"
rm -f "$disk" "$disk.inputs"
work=$(mktemp --directory)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root
chmod 755 "$work"

mmdebstrap --quiet --variant=minbase --include="$PACKAGES" bookworm "$root" "${MIRROR:-http://deb.debian.org/debian}"
cp -r machine/. "$root"
cp -r "$root/usr/lib/grub/i386-pc" "$root/boot/grub/"
: >"$root/etc/resolv.conf"
: >"$root/etc/machine-id"
chroot "$root" systemctl --quiet enable systemd-networkd lab-settings kubelet
chroot "$root" systemctl --quiet mask serial-getty@ttyS0 getty@tty1 systemd-firstboot \
  {apt-daily,apt-daily-upgrade,e2scrub_all,fstrim}.timer

# With no loop device: the file system is written at its partition's offset, and GRUB into the gap before it.
truncate --size=8193M "$disk"
echo start=2048,bootable | sfdisk --quiet "$disk"
mke2fs -q -t ext4 -d "$root" -E offset=1048576,lazy_itable_init=0 "$disk" 8G
chroot "$root" grub-mkimage -O i386-pc -p '(hd0,msdos1)/boot/grub' -o /core.img biosdisk part_msdos ext2
dd status=none conv=notrunc if="$root/usr/lib/grub/i386-pc/boot.img" of="$disk" bs=440 count=1
dd status=none conv=notrunc if="$root/core.img" of="$disk" seek=1
echo "$inputs" >"$disk.inputs"
