//! `report` on the forms of recording that the newest perf writes, beside that perf's own reading.

use crate::agent::succeed;

const WORK: &str = "dd if=/dev/zero of=/dev/null bs=64k count=8000";
const FUNCTION: &str = "read_zero";

/// Records with `options`, and gives the agent's folded stacks, each with its samples.
fn stacks(options: &str) -> Vec<(String, usize)> {
    succeed(&format!("rm -rf /tmp/new; perf record -e cpu-clock {options} -o /tmp/new -- {WORK}"));
    let (folded, _) = succeed("spe-agent report /tmp/new --format folded");
    let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(stack, samples)| (stack.to_owned(), samples.parse().unwrap())).collect()
}

fn samples(stacks: &[(String, usize)], is_wanted: impl Fn(&str) -> bool) -> usize {
    stacks.iter().filter(|(stack, _)| is_wanted(stack)).map(|(_, samples)| samples).sum()
}

#[test]
fn directories_have_perfs_samples() {
    for options in ["-g --threads -a", "-g --threads -a -z", "-g --kcore"] {
        let ours = stacks(options);
        let (perfs, _) = succeed("perf script -i /tmp/new -G -F ip,sym");
        let in_function = perfs.lines().filter(|line| line.ends_with(FUNCTION)).count();
        assert!(in_function > 0, "{options}");
        assert_eq!(
            [samples(&ours, |_| true), samples(&ours, |stack| stack.ends_with(FUNCTION))],
            [perfs.lines().count(), in_function],
            "{options}"
        );
    }
}

#[test]
fn a_deferred_call_chain_reaches_from_the_kernel_into_the_program() {
    let ours = stacks("--call-graph fp,defer");
    succeed("perf report -D -i /tmp/new | grep -q 'CALLCHAIN_DEFERRED events'");
    let in_function = samples(&ours, |stack| stack.contains(FUNCTION));
    assert!(in_function > 0);
    // The program is stripped, so its frames are named by their addresses.
    let is_whole = |stack: &str| stack.starts_with("dd;busybox:0x") && stack.contains(FUNCTION);
    assert_eq!(samples(&ours, is_whole), in_function);
}
