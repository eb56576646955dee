# Counts the workload with the `spe-agent stat` command in the arguments, and prints one line.
# The host takes silence for a hang, so dots come meanwhile, for at most 20 minutes.
for _ in $(seq 240); do printf .; sleep 5; done &
dots=$!
start=$(date +%s)
"$@" --format csv -o counts -- sh workload.sh 2>notes
status=$?
kill $dots

if [ $status != 0 ]; then
    echo " the agent ended with status $status: $(tail -n 1 notes)"
    exit 1
fi
if dmesg | grep -E 'BUG:|WARNING:|Call [Tt]race'; then
    exit 1
fi
echo " passed: $(grep -c ',calls,total,[1-9]' counts) had calls, in $(($(date +%s) - start)) s"
