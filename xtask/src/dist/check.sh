# The guest's part of `cargo xtask dist --check`. The task adds the names of the steps to run.
set -eu
rm /usr/local/bin/spe-agent
tar -xf package-tools.tar -C /
# Debian's own tools come before busybox's.
PATH=/usr/local/bin:/usr/bin:/usr/sbin:/sbin:/bin
id=$(spe-workload load caller)

fail() {
    echo "FAILED: $*"
    exit 1
}

same() {
    [ "$2" = "$3" ] || fail "$1: expected '$3', and got '$2'"
}

# The raw count of an event in a scope.
counted() {
    awk -F, -v event="$1" -v scope="$2" '$5 == event && $6 == scope { print $10 }' /tmp/counts
}

main_job() {
    same "the agent in PATH" "$(which spe-agent)" "$1"
    same "its version" "$("$1" --version)" "spe-agent $version"
    levels=
    if [ -e /spe_standin.ko ]; then
        spe-workload plant caller=d
        levels=--mem
    fi
    "$1" stat --max-overhead 100 -b "$id" $levels --format csv -o /tmp/counts -- spe-workload run "$id" 54321
    same "calls" "$(counted calls total)" 54321
    same "lost calls" "$(counted lost-calls total)" 0
    if [ "$levels" ]; then
        [ "$(counted mem-dram self)" -gt 0 ] || fail "no planted load was seen"
        same "loads from L1" "$(counted mem-l1 self)" 0
    fi
    echo "ok: $1 counted 54321 calls${levels:+, and the planted level}"
}

runs_alone() {
    mkdir -p /tmp/empty
    cp "$1" /tmp/empty/agent
    chroot /tmp/empty /agent --version >/dev/null 2>&1
}

is_static() {
    runs_alone "$1" || fail "$1 needs a library"
    echo "ok: $1 runs with no other file"
}

verify() {
    grep -F " $1" SHA256SUMS | sha256sum -c -s || fail "the sum of $1"
}

tarball() {
    verify spe-agent-*.tar.gz
    /bin/tar -xzf spe-agent-*.tar.gz -C /usr/local --strip-components=1
    is_static /usr/local/bin/spe-agent
    main_job /usr/local/bin/spe-agent
    rm /usr/local/bin/spe-agent
}

all_files() {
    find / -xdev -path /tmp -prune -o -path /var/lib/dpkg -prune -o -path /var/log -prune -o -print |
        sort
}

# A guest has no systemd, so this notes what would be asked of it.
pretend_systemd() {
    mkdir -p /run/systemd/system /etc/systemd/system /var/lib/systemd
    printf '#!/bin/sh\necho "$*" >>/tmp/asked\n' >/usr/bin/systemctl
    chmod +x /usr/bin/systemctl
}

# Runs dpkg, and checks which of systemctl's verbs that act on a unit it leads to.
dpkg_asks() {
    verbs=$1
    shift
    : >/tmp/asked
    /usr/bin/dpkg "$@" >/tmp/log 2>&1 || fail "dpkg $* said: $(cat /tmp/log)"
    same "what dpkg $* asks" "$(grep -oE '[a-z-]*(start|stop|enable|preset)\b' /tmp/asked)" "$verbs"
}

new_files() {
    all_files | diff /tmp/before - | sed -n 's,^+/,/,p'
}

package() {
    verify spe-agent_*.deb
    /usr/bin/dpkg --version | grep -q "^Debian 'dpkg'" || fail "dpkg is not Debian's"
    pretend_systemd
    all_files >/tmp/before
    settings=/etc/spe-agent/serve.toml
    wants=/etc/systemd/system/multi-user.target.wants

    dpkg_asks "" --install spe-agent_*.deb
    [ ! -e $wants ] || fail "the service was enabled"
    same "damaged files" "$(/usr/bin/dpkg --verify spe-agent)" ""
    is_static /usr/bin/spe-agent
    main_job /usr/bin/spe-agent

    # As a user would choose a target, and `systemctl enable` the service.
    echo 'kernel-function = ["vfs_read"]' >>$settings
    mkdir $wants
    ln -s /usr/lib/systemd/system/spe-agent.service $wants
    [ -f $wants/spe-agent.service ] || fail "there is no unit"
    dpkg_asks try-restart --install spe-agent_*.deb
    grep -q vfs_read $settings || fail "the upgrade lost the settings"
    echo "ok: installing starts nothing, and an upgrade restarts and keeps the settings"

    dpkg_asks stop --remove spe-agent
    same "what removal leaves" "$(new_files | grep ^/usr)" ""
    grep -q vfs_read $settings || fail "removal lost the settings"
    dpkg_asks "" --purge spe-agent
    same "what a purge leaves" "$(new_files)" ""
    echo "ok: removal stops the service and keeps the settings, and a purge leaves nothing"
}

from_source() {
    mkdir -p .cargo/bin
    mv spe-agent .cargo/bin
    PATH=$HOME/.cargo/bin:$PATH
    ! runs_alone .cargo/bin/spe-agent || fail "the check for static linking passes a dynamic program"
    main_job "$HOME/.cargo/bin/spe-agent"
}
