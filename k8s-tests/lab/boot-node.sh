#!/usr/bin/env bash
# The first process of a lab node, in namespaces of its own. When it exits, the node has lost power.
#
#   boot-node.sh ROOT NAME CGROUP KUBELET
set -euo pipefail
root=$1 name=$2 cgroup=$3 kubelet=$4

if [[ $$ != 1 ]]; then
  echo "Only the lab starts this script." >&2
  exit 2
fi

mount_programs() {
  mount -o bind,ro /usr usr
  # The node's own reboot and systemctl, which come first on PATH.
  mount --bind local usr/local
  touch local/kubelet
  mount -o bind,ro "$kubelet" usr/local/kubelet
}

# Privileged pods get every device of their node, so it has none of the machine's disks.
mount_devices() {
  mount -t tmpfs -o mode=755 tmpfs dev
  cp -a /dev/{null,zero,full,random,urandom,tty,fd} dev/
  mkdir dev/{pts,shm}
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  ln -s null dev/kmsg
}

mount_cgroups() {
  mount -t tmpfs tmpfs sys/fs/cgroup
  local controllers folder setting
  while IFS=: read -r _ controllers _; do
    [[ -n $controllers ]] || continue
    folder=sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
    mkdir -p "$folder/$cgroup"
  done </proc/self/cgroup
  for setting in cpus mems; do
    cp "sys/fs/cgroup/cpuset/cpuset.$setting" "sys/fs/cgroup/cpuset/$cgroup/"
  done
}

# Shows the node a value of its own in place of the kernel's.
pretend() {
  local file
  file=$(mktemp -p run)
  echo "$2" >"$file"
  chmod 644 "$file"
  mount --bind "$file" "proc/sys/$1"
}

# The kernel is the machine's: its settings are read-only here, and the kubelet finds the values it would have set.
mount_kernel() {
  mount -t proc proc proc
  mount -t sysfs -o ro sysfs sys
  mount -o bind,ro proc/sys proc/sys
  mount --bind proc/sys/net proc/sys/net
  mount -o remount,bind,rw proc/sys/net
  pretend kernel/random/boot_id "$(</proc/sys/kernel/random/uuid)"
  pretend kernel/panic 10
  pretend kernel/panic_on_oops 1
  pretend kernel/keys/root_maxkeys 1000000
  pretend kernel/keys/root_maxbytes 25000000
  pretend vm/overcommit_memory 1
  pretend vm/panic_on_oom 0
}

mount --bind "$root" "$root"
cd "$root"
mount -t tmpfs tmpfs run
mount_programs
mount_devices
mount_kernel
mount_cgroups
pivot_root . mnt
cd /
export PATH=/usr/local/sbin:/usr/sbin:/usr/bin
hash -r
umount --lazy /mnt
mount --make-rshared /
hostname "$name"
ip link delete cni0 2>/dev/null || true

mkfifo /run/power-button
env -i PATH="$PATH" containerd &
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.1; done
env -i PATH="$PATH" /usr/local/kubelet --config /etc/kubelet.yaml --kubeconfig /etc/kubeconfig &
read -r </run/power-button
# Like a real one, the reboot begins a moment after it was accepted.
sleep 1
