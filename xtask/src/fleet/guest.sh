# Runs the shipped unit under systemd, as an administrator would, with a workload of known size.
set -e
trap '[ $? = 0 ] || { systemctl status spe-agent; journalctl --no-pager | tail -40; }' EXIT
# Lets the host go on, and waits until it asks for that.
meet() { echo "$1" | nc -l -p 9754 >/dev/null; }
has() { wget -qO- http://127.0.0.1:9753/metrics | grep -q "$1"; }

until systemctl is-active --quiet basic.target 2>/dev/null; do sleep 1; done
mkdir -p /etc/spe-agent /etc/systemd/system/spe-agent.service.d
mv /usr/local/bin/spe-agent /usr/bin
cp spe-agent.service /etc/systemd/system
printf '[Service]\nIPAddressAllow=10.0.2.0/24\n' >/etc/systemd/system/spe-agent.service.d/scraper.conf
cat >/etc/spe-agent/serve.toml <<'END'
listen = "0.0.0.0"
bpf-prog = ["name:caller", "name:never_loaded"]
kernel-function = "__arm64_sys_getpgid"
user-function = "/usr/local/bin/requests:work"
event = ["cycles", "instructions", "syscalls:sys_enter_getppid"]
hist = "syscalls:sys_enter_getppid"
mem = true
max-overhead = 100
END
systemctl daemon-reload
systemd-analyze verify --man=no /etc/systemd/system/spe-agent.service
systemd-analyze security --no-pager spe-agent | tail -1
systemctl start spe-agent
pid=$(systemctl show --value --property MainPID spe-agent)
grep -q '^Seccomp:.2' "/proc/$pid/status"
[ "$(awk '/^Uid:/ { print $2 }' "/proc/$pid/status")" != 0 ]

id=$(spe-workload load caller)
spe-workload plant caller=1112
until has '^spe_agent_calls_total.*"caller"'; do sleep 1; done
# Another setting makes the agent set up anew, and the metrics show at once that it has.
sed -i 's/"name:never_loaded"/"name:never_loaded", "name:late"/' /etc/spe-agent/serve.toml
echo 'interval = 999' >>/etc/spe-agent/serve.toml
systemctl reload spe-agent
has '^spe_agent_selector_found.*name:late'
sed -i 's/, "name:late"//' /etc/spe-agent/serve.toml
systemctl reload spe-agent
meet ready

meet working
for _ in $(seq 20); do
    spe-workload run "$id" 2500
    requests 50
done

echo 'evnt = "cycles"' >>/etc/spe-agent/serve.toml
if systemctl reload spe-agent 2>/dev/null; then exit 1; fi
kill -HUP "$pid"
meet finished

meet stopping
systemctl stop spe-agent
[ "$(systemctl show --value --property Result spe-agent)" = success ]
if bpftool prog | grep spe_; then exit 1; fi
