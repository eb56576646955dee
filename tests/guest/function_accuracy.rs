//! Kernel and user functions of known length, in an arm64 guest where counts repeat exactly.

use crate::{
    agent::{Results, assert_near, stat_during, tell},
    truth::getppid_instructions,
    workload::{Workload, functions, system_call},
};

fn median_and_mean(results: &Results, name: &str, event: &str, truth: f64) -> [f64; 2] {
    let median = results.total(name, &format!("p50-{event}")).count.unwrap();
    let mean = results.per_call(name, event);
    tell(&format!("(truth {truth:.0}, p50 {median}, mean {mean:.1}) "));
    [median, mean]
}

#[test]
fn a_kernel_function_is_within_20_instructions() {
    const CALLS: u32 = 5000;
    let mut timed = Workload::timed(0);
    let (function, truth) = (&*system_call("getppid"), getppid_instructions(&mut timed));
    let mut count = |flags| {
        let arguments = format!("--no-mem -k {function} -p {} {flags}", timed.pid());
        let results = stat_during(&arguments, |_| _ = timed.time("get_parent", CALLS));
        assert_eq!(results.calls(function), (CALLS.into(), 0));
        results
    };
    let mean = count("-e instructions").per_call(function, "instructions");
    tell(&format!("(truth {truth:.1}, mean {mean:.1}) "));
    assert_near(mean, truth, 20.0);

    let results = count("-e cycles,instructions --hist instructions");
    for read in median_and_mean(&results, function, "instructions", truth) {
        assert_near(read, truth, 20.0);
    }
}

#[test]
fn a_user_function_is_within_5_instructions_whatever_it_starts_with() {
    const CALLS: u32 = 200;
    let known = [("add_first_13", 13.0), ("nop_first_100", 100.0), ("push_first_1000", 1000.0)];
    let mut timed = Workload::timed(0);
    let targets = functions("timed", &known.map(|(name, _)| name));
    let mut count = |flags| {
        stat_during(&format!("--no-mem {targets} -p {} {flags}", timed.pid()), |_| {
            for (name, _) in known {
                timed.time(name, CALLS);
            }
        })
    };
    let plain = count("-e instructions:u");
    for (name, truth) in known {
        assert_eq!(plain.calls(name), (CALLS.into(), 0), "{name}");
        assert_near(plain.per_call(name, "instructions:u"), truth, 5.0);
    }
    let with_histogram = count("-e cycles,instructions:u --hist instructions:u");
    for (name, truth) in known {
        for read in median_and_mean(&with_histogram, name, "instructions:u", truth) {
            assert_near(read, truth, 5.0);
        }
    }
}

#[test]
fn with_the_default_events_the_stated_noise_covers_a_user_functions_error() {
    let known = [("add_first_13", 13.0), ("nop_first_100", 100.0), ("push_first_1000", 1000.0)];
    let mut timed = Workload::timed(0);
    let targets = functions("timed", &known.map(|(name, _)| name));
    let arguments = format!("--no-mem {targets} -p {} --hist instructions", timed.pid());
    let results =
        stat_during(&arguments, |_| known.iter().for_each(|(name, _)| _ = timed.time(name, 200)));
    for (name, truth) in known {
        let noise = results.total(name, "instructions").probe_noise.unwrap();
        let median = results.total(name, "p50-instructions");
        tell(&format!("(truth {truth:.0}, p50 {:?}, noise {noise:.0}) ", median.count));
        match median.count {
            Some(median) => assert_near(median, truth, noise),
            // It has read between 0 and the noise.
            None => assert!(median.has_status("below-noise") && truth <= noise, "{median:?}"),
        }
        assert!(noise < 100.0, "{noise}");
    }
}
