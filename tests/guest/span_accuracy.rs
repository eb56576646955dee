//! The instructions in a span, against loops of known length.

use crate::{
    agent::{Results, assert_near, stat_command, tell},
    workload::{BIN, functions, system_call},
};

/// The calls and returns around a loop, and the setting of its counter, take up to this many.
const AROUND: f64 = 12.0;

fn count(flags: &str) -> Results {
    stat_command(
        &format!("--no-mem {}", flags.replace('@', &format!("{BIN}/spans"))),
        "spans spins",
        "done",
    )
}

/// The mean, and the noise that is stated for it.
fn mean(results: &Results, span: &str, event: &str) -> (f64, f64) {
    let row = results.total(span, event);
    tell(&format!(
        "({span} {:?} +-{:.0}) ",
        row.per_call.map(f64::round),
        row.probe_noise.unwrap()
    ));
    (row.per_call.unwrap(), row.probe_noise.unwrap())
}

const IN_USER_CODE: &str =
    "--from calls=u:@:begin --to u:@:end --from usdt=usdt:@:open --to usdt:@:close";

#[test]
fn user_instructions_are_exact_and_an_inlined_function_reads_its_length() {
    let results = count(&format!("{IN_USER_CODE} -u @:inlined -e instructions:u"));
    for span in ["calls", "usdt"] {
        assert_near(mean(&results, span, "instructions:u").0, 1000.0 + AROUND / 2.0, AROUND / 2.0);
    }
    assert_eq!(results.calls("inlined"), (400, 0));
    assert_near(mean(&results, "inlined", "instructions:u").0, 40.0, 1.0);
}

#[test]
fn the_probes_are_out_within_the_noise_also_where_a_function_shares_a_point() {
    let exact = count(&format!("{IN_USER_CODE} -e instructions:u"));
    for more in [String::new(), functions("spans", &["begin", "end"])] {
        let results = count(&format!("{IN_USER_CODE} {more} -e instructions"));
        for span in ["calls", "usdt"] {
            let (mean, noise) = mean(&results, span, "instructions");
            assert_near(mean, exact.per_call(span, "instructions:u"), noise);
            assert!(noise < 150.0);
        }
    }
}

/// The kernel refills its random numbers in one call of 48, so medians are compared.
#[test]
fn a_system_call_reads_as_its_function_does() {
    let function = system_call("sysinfo");
    let median = |target: &str| {
        let results = count(&format!("-k {target} -e instructions --hist instructions"));
        (results.count(target, "p50-instructions") as f64, mean(&results, target, "instructions").1)
    };
    let ((of_function, _), (of_call, noise)) = (median(&function), median("sys:sysinfo"));
    assert!(noise < 100.0 && of_function > 3.0 * noise, "{of_function} {noise}");
    assert_near(of_call, of_function, noise + 30.0);
}

#[test]
fn unlike_points_read_as_like_ones() {
    let (getppid, getuid) = (system_call("getppid"), system_call("getuid"));
    let function =
        mean(&count(&format!("-k {getppid} -e instructions")), &getppid, "instructions").0;
    let like = count(&format!("--from like=k:{getppid} --to k:{getuid} -e instructions"));
    let like = mean(&like, "like", "instructions").0;
    // It holds the loop, one function, and the ways out of the kernel and into it.
    assert!((1000.0 + function..1700.0).contains(&like));
    let unlike = count(&format!("--from unlike=kr:{getppid} --to k:{getuid} -e instructions"));
    let row = unlike.total("unlike", "instructions");
    tell(&format!("(unlike {:?} +-{:?}) ", row.per_call, row.probe_noise));
    assert_near(row.per_call.unwrap_or(0.0), like - function, row.probe_noise.unwrap());
}
