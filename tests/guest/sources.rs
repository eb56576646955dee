//! A call's time by samples of cycles or of the timer, and the views down to the instruction.

use crate::{
    agent::{
        Results, assert_contains, assert_near, assert_refused, load, stat, stat_during, succeed,
        tell,
    },
    terminal::{Terminal, has_probes},
    workload::{Workload, functions},
};

/// The samples of the parts whose names start with `start`.
fn samples(results: &Results, target: &str, by: &str, event: &str, start: &str) -> f64 {
    let parts = results.parts(target, by, event);
    let named = parts.iter().filter(|row| row.key.as_ref().unwrap().starts_with(start));
    named.map(|row| row.raw_count.unwrap() as f64).sum()
}

#[test]
fn a_calls_time_is_divided_among_its_callees_stacks_and_instructions() {
    let mut timed = Workload::timed(0);
    let target = functions("timed", &["two_phases"]);
    let has_pmu = cfg!(target_arch = "aarch64");
    let best = if has_pmu { "sampled-cycles" } else { "sampled-cpu-clock" };
    for (source, event) in [("", best), ("--source cpu-clock", "sampled-cpu-clock")] {
        let flags = format!("{target} {source} --by sym,symoff,stack,line -p {}", timed.pid());
        let results = stat_during(&flags, |_| {
            let mut nanoseconds = 0.0;
            while nanoseconds < 2e9 {
                nanoseconds += timed.time("two_phases", 5);
            }
        });
        let all = results.total("two_phases", event).raw_count.unwrap() as f64;
        for (by, before) in [("sym", ""), ("symoff", ""), ("stack", "two_phases;")] {
            let share =
                |name| samples(&results, "two_phases", by, event, &format!("{before}{name}")) / all;
            tell(&format!("({:.2} of {all}) ", share("three_quarters")));
            // Five deviations of a share of 3/4.
            let tolerance = 0.03 + 2.2 / all.sqrt();
            assert_near(share("three_quarters"), 0.75, tolerance);
            assert_near(share("one_quarter"), 0.25, tolerance);
        }
        // Both callees spend their time in one line of `spin`.
        let in_spin = samples(&results, "two_phases", "line", event, "workload.h:");
        assert!(all > 100.0 && in_spin > 0.9 * all, "{in_spin} of {all}");
    }
    assert_refused(&format!("{target} --by stack,data"), &["--by stack"]);
    assert_refused(&format!("{target} --source pebs"), &["no PEBS"]);
}

#[test]
fn the_probes_own_time_is_no_callees() {
    let results = stat(
        "-k vfs_read --by stack --source cpu-clock -- dd if=/dev/zero of=/dev/null bs=1M count=400",
    );
    let of = |start| samples(&results, "vfs_read", "stack", "sampled-cpu-clock", start);
    assert!(of("vfs_read;") > 0.8 * of(""), "{} of {}", of("vfs_read;"), of(""));
    assert!(of("vfs_read;bpf_") + of("vfs_read;vfs_read") < 1.0);

    let mut timed = Workload::timed(0);
    let flags = format!(
        "{} --by sym --source cpu-clock -p {}",
        functions("timed", &["inner_marks"]),
        timed.pid()
    );
    let results = stat_during(&flags, |_| _ = timed.time("outer_marks", 1000));
    let parts = results.parts("inner_marks", "sym", "sampled-cpu-clock");
    let is_probe = |name: &String| ["uprobe", "spe_", "bpf_"].iter().any(|it| name.contains(it));
    assert!(!parts.iter().any(|row| is_probe(row.key.as_ref().unwrap())), "{parts:#?}");
    assert!(results.total("inner_marks", "sampled-cpu-clock").count.is_none());
}

#[test]
fn the_kernel_and_a_bpf_program_are_annotated() {
    let (_program, id) = load("leaf_of_2000_instructions");
    let work = format!(
        "sh -c 'spe-workload run {id} 200000; dd if=/dev/zero of=/dev/null bs=1 count=100000'"
    );
    succeed(&format!("spe-agent record -a -F 999 -o /tmp/own -- {work}"));
    for function in ["leaf_of_2000*", "vfs_read"] {
        let (text, _) = succeed(&format!("spe-agent annotate -i /tmp/own --limit 0 '{function}'"));
        assert!(
            text.lines().any(|line| line.contains("    ret") || line.contains("    jmp")),
            "{text}"
        );
    }
}

#[test]
fn top_ranks_a_processs_functions_and_probes_the_one_that_is_opened() {
    let mut timed = Workload::timed(0);
    let mut top = Terminal::run(
        &format!("spe-agent top -I 200 --max-overhead 100 -p {}", timed.pid()),
        110,
        24,
    );
    let mut work = || _ = timed.time("two_phases", 5);
    let is_first =
        |screen: &str| screen.lines().any(|line| line.contains(">three_quarters (timed)"));
    top.work_until(&mut work, |screen| is_first(screen) && screen.contains("two_phases (timed)"));

    // The cursor moves on from wherever it is, until it is on the caller of both.
    top.press("l");
    top.wait_for("▼total");
    while !top.text().contains(">two_phases") {
        let before = top.text();
        top.press("j");
        top.work_until(|| (), |screen| screen != before);
    }
    top.press("\r");
    let has_calls = |screen: &str| {
        let row = screen.lines().find(|line| line.starts_with(">two_phases"));
        row.is_some_and(|row| {
            row.split_whitespace().any(|it| it.parse::<f64>().is_ok_and(|it| it > 0.0))
        })
    };
    let screen = top.work_until(&mut work, |screen| has_calls(screen) && is_first(screen));
    assert_contains(&screen, "the callees of two_phases (timed)");
    assert!(has_probes() && !screen.contains("main (timed)"));
    tell(&format!("\n{screen}"));
    top.press("\t");
    top.work_until(&mut work, |screen| screen.contains("three_quarters [timed]"));
    top.press("h");
    let parts = ["[annotate]", "three_quarters [timed]", "workload.h:", "<+0x"];
    let code = top.work_until(&mut work, |screen| parts.iter().all(|it| screen.contains(it)));
    tell(&format!("\n{code}"));
    top.press("\x7f\x7f");
    top.work_until(&mut work, |screen| {
        screen.contains("all functions") && screen.contains("0 watched")
    });
    top.quit();
}

#[test]
fn a_containers_generated_code_is_named_from_its_own_map() {
    let results = stat(&format!(
        "{} --by sym --source cpu-clock -- unshare -pfm sh -c 'mount -t tmpfs own /tmp && jitted'",
        functions("jitted", &["run_generated"])
    ));
    let of = |start| samples(&results, "run_generated", "sym", "sampled-cpu-clock", start);
    assert!(of("generated_loop") > 0.8 * of(""), "{:#?}", results.rows);
}

#[test]
fn a_page_lists_the_code_that_took_the_time_even_if_it_was_generated() {
    let (page, _) = succeed(&format!(
        "spe-agent stat {} --source cpu-clock -I 500 --format html -- jitted",
        functions("jitted", &["run_generated"])
    ));
    let listing = page.split_once("<pre").and_then(|(_, rest)| rest.split_once("</pre>"));
    let listing = listing.unwrap_or_else(|| panic!("no listing in {page}")).0;
    tell(&format!("\n{listing}"));
    // The loop branches back into itself, and the function then returns.
    for part in ["generated_loop [anon]", "&lt;+0x", "    ret"] {
        assert_contains(listing, part);
    }
}
