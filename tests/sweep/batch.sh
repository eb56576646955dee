# Counts the workload with a `spe-agent stat` command, and prints how many functions had calls.
#
#	batch.sh detach|leave COMMAND...
#
# The host takes silence for a hang, so dots come meanwhile, for at most 20 minutes.
for _ in $(seq 240); do printf .; sleep 5; done &
ending=$1
shift

# To leave the probes attached, the command lingers while the agent prints its last calls.
mkfifo status
if [ "$ending" = leave ]; then
    linger='sleep 2; echo 0 >status; sleep 1000'
fi
{
    "$@" --format csv -I 1000 -o counts -- sh -ec "sh workload.sh; ${linger:-}" >/dev/null 2>notes
    echo $? >status
} >/dev/null 2>&1 &
read -r status <status

if [ "$status" != 0 ]; then
    echo "the agent ended with status $status: $(tail -n 1 notes)"
    exit 1
fi
if dmesg | grep -E 'BUG:|WARNING:|Call [Tt]race'; then
    exit 1
fi
# The agent may still be writing, and faster than an emulated grep reads.
cp counts so-far
grep ',calls,total,[1-9]' so-far | cut -d, -f3 | grep kernel | sort -u | wc -l
