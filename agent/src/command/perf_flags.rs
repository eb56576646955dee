//! Says what to do in place of a flag that perf has and the agent lacks.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// For each subcommand, the spellings of such flags, and what to do.
#[rustfmt::skip]
const LACKING: [(&str, &str, &str); 27] = [
    ("stat", "--per-die --per-cluster --per-cache", "use --per-socket, --per-core, --per-node or -A"),
    ("stat", "--no-merge --percore-show-thread", "use -A"),
    ("stat", "--hybrid-merge --cputype", "name the PMU, as in -e cpu_core/cycles/"),
    ("stat", "-B --big-num --no-big-num", "text groups digits, and no other format does"),
    ("stat", "-i --no-inherit", "name the threads with -t"),
    ("stat", "-n --null", "use -e calls"),
    ("stat", "--pre --post -S --sync", "put those steps in the command, as in -- sh -c '...'"),
    ("stat", "--log-fd", "use -o /dev/fd/N"),
    ("stat", "--quiet -q", "use -o /dev/null"),
    ("stat", "--interval-clear", "use `spe-agent top`"),
    ("stat", "--no-csv-summary", "leave out --summary, or use --format csv"),
    ("stat", "--for-each-cgroup", "use --by cgroup"),
    ("stat", "--bpf-counters --bpf-attr-map --scale -c", "leave it out, since counts are always read by BPF, and scaled"),
    ("stat", "--td-level", "--topdown gives level 1; for deeper ones, use -M with --event-file"),
    ("stat", "--metric-no-group --metric-no-merge --metric-no-threshold -g --group", "a metric's events always share a group; group others as in -e '{a,b}'"),
    ("stat", "--control", "use -D, --timeout, or a span with --from and --to"),
    ("stat", "--pfm-events", "use -e with --event-file"),
    ("stat", "--table", "save each run with --append, or use -I"),
    ("stat", "-T --transaction --smi-cost --iostat", "use perf for that, since it is not a cost of calls"),
    ("record", "-b --branch-any -j --branch-filter", "record with perf, whose file `spe-agent report` reads"),
    ("record", "-z --compression-level --aio --threads --kcore --off-cpu --overwrite", "record with perf, whose file `spe-agent report` reads"),
    ("record", "-u --uid -I --intr-regs --user-regs --namespaces --all-cgroups --control", "record with perf, whose file `spe-agent report` reads"),
    ("report", "--tui --gtk", "use --format html"),
    ("report", "--hierarchy --inverted -G", "use --children, or --format svg"),
    ("report", "--tasks --mmaps --total-cycles --branch-history --stitch-lbr", "use `perf report` on the same file"),
    ("top", "-F --freq -c --count", "leave it out, since the rate of samples follows the budget"),
    ("top", "-g --call-graph --children -s --sort -K -U", "leave it out; Enter descends into a function's callees"),
];

/// The message for an `error` about such a flag. clap would suggest a flag with a similar name.
pub fn message(subcommand: &str, error: &clap::Error) -> Option<String> {
    let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidArg) else { return None };
    let flag = typed.split('=').next().filter(|_| error.kind() == ErrorKind::UnknownArgument)?;
    let is_it =
        |it: &&(&str, &str, &str)| it.0 == subcommand && it.1.split(' ').any(|known| known == flag);
    let (_, _, remedy) = LACKING.iter().find(is_it)?;
    Some(format!("`perf {subcommand}` has {flag}, and spe-agent does not; {remedy}"))
}
