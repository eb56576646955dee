# A little of everything that a server does, for `cargo xtask sweep`.
set -e
exec >/dev/null
work=$(mktemp -d)

# Files, pipes and mounts.
mount -t tmpfs none "$work"
cd "$work"
dd if=/dev/urandom of=data bs=64k count=2 status=none
mkdir tree && cp data tree/copy && ln data tree/hard && ln -s copy tree/soft
chmod 600 tree/copy && chown 1:1 tree/copy && mv tree/hard tree/moved
tar c tree | wc
truncate -s 100 tree/copy && rm -r tree && sync
cat /proc/self/maps /proc/self/status /proc/stat /proc/meminfo /proc/net/tcp /sys/class/net/lo/mtu

# TCP, UDP, ICMP and netlink.
httpd -f -p 127.0.0.1:8080 &
server=$!
until wget -q -O fetched http://127.0.0.1:8080/data 2>&1; do sleep 0.1; done
kill $server
ping -c 1 ::1
traceroute -n -q 1 127.0.0.1
ip address

# Threads, signals, seccomp, namespaces and cgroups.
threads churn 4
threads sleep 2 </dev/null
escapes seccomp
mkdir /sys/fs/cgroup/sweep
unshare -m -u -i -p -f sh -c 'echo 0 >/sys/fs/cgroup/sweep/cgroup.procs'
rmdir /sys/fs/cgroup/sweep

# Reclaim, a BPF program, and a second user of the counters that takes their interrupts.
echo 2 >/proc/sys/vm/drop_caches
spe-workload run "$(spe-workload load caller)" 20
rm /sys/fs/bpf/caller
/root/sampled

cd /
wait
umount -l "$work"
