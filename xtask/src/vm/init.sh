#!/bin/busybox sh
# A guest's first process: runs /script, reports its status on the console and powers off.

/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/usr/sbin:/bin:/usr/bin HOME=/root SPE_AGENT_SEED=1
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t bpf bpf /sys/fs/bpf
mount -t tracefs tracefs /sys/kernel/tracing
mount -t debugfs debugfs /sys/kernel/debug
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ip link set lo up
if [ -e /spe_standin.ko ]; then
    insmod /spe_standin.ko $standin_options && insmod /spe_spin.ko || poweroff -f
fi
if [ -e /e1000.ko ]; then
    insmod /e1000.ko && ip address add 10.0.2.15/24 dev eth0 && ip link set eth0 up || poweroff -f
fi

run_script() {
    # The script's output has a serial port to itself, so the kernel's messages cannot mix with it.
    stty -F "$output_port" raw -echo clocal || poweroff -f
    mkfifo /output
    cat /output >"$output_port" &
    relay=$!

    cd /root
    sh /script </dev/null >/output 2>&1
    status=$?

    # What the script left running would hold the output open.
    read -r self _ </proc/self/stat
    for process in /proc/[0-9]*; do
        pid=${process#/proc/}
        [ "$pid" = 1 ] || [ "$pid" = "$self" ] || [ "$pid" = "$relay" ] || kill -KILL "$pid" 2>/dev/null
    done
    wait "$relay"
    echo "guest verdict: $status."
    poweroff -f
}

if [ -x /lib/systemd/systemd ]; then
    # Without it, systemd would ask its first-boot questions.
    tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
    run_script &
    exec /lib/systemd/systemd --unit=basic.target
fi
run_script
