//! Metrics against sysfs trees made for the test. The expected shares are worked out by hand from the
//! formulas that Arm, Ampere, Intel and AMD publish, and the events' numbers are theirs.

use std::fs;

use super::{
    tests::{HYBRID, Host},
    *,
};

/// Arm's common events, as the kernel names them.
const ARM_EVENTS: [(&str, u64); 15] = [
    ("l1i_cache_refill", 0x01),
    ("l1d_cache_refill", 0x03),
    ("br_mis_pred", 0x10),
    ("l2d_cache_refill", 0x17),
    ("br_mis_pred_retired", 0x22),
    ("stall_frontend", 0x23),
    ("stall_backend", 0x24),
    ("dtlb_walk", 0x34),
    ("itlb_walk", 0x35),
    ("ll_cache_miss_rd", 0x37),
    ("op_retired", 0x3a),
    ("op_spec", 0x3b),
    ("stall_slot_backend", 0x3d),
    ("stall_slot_frontend", 0x3e),
    ("stall_slot", 0x3f),
];

fn host(identity: &str, lacking: &str) -> Host {
    let mut files = vec![
        ("type".to_owned(), "8".to_owned()),
        ("cpus".into(), "0-3".into()),
        ("caps/slots".into(), "0x00000004".into()),
    ];
    let formats = [
        ("event", "config:0-7"),
        ("umask", "config:8-15"),
        ("cmask", "config:24-31"),
        ("edge", "config:18"),
    ];
    files.extend(formats.map(|(name, bits)| (format!("format/{name}"), bits.to_owned())));
    let events = ARM_EVENTS.iter().filter(|it| identity.starts_with("0x") && it.0 != lacking);
    files.extend(events.map(|(name, code)| (format!("events/{name}"), format!("event={code:#x}"))));
    let files: Vec<_> =
        files.into_iter().map(|(path, text)| (format!("pmus/core/{path}"), text)).collect();
    Host::new(&files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>())
}

struct Request<'a> {
    identity: &'a str,
    events: &'a [&'a str],
    counters: usize,
    file: Option<&'a str>,
    lacking: &'a str,
}

const V2: Request<'_> =
    Request { identity: "0x410fd4f0", events: &[], counters: 7, file: None, lacking: "" };

impl Request<'_> {
    fn select_on(&self, host: &Host, metrics: &[&str]) -> anyhow::Result<Selection> {
        let mut pmus = Pmus::read(&host.0.path().join("pmus"))?;
        pmus.identify(|pmu| Some(self.identity.replace("PMU", &pmu.name)));
        let file = self.file.map(|text| (host.0.path().join("vendor.json"), text));
        let files =
            Vec::from_iter(file.map(|(path, text)| fs::write(&path, text).map(|()| path).unwrap()));
        let resolver = Resolver {
            pmus: &pmus.with_files(&files)?,
            cpus: &"0-3".parse()?,
            tracefs: host.0.path(),
        };
        let mut selection = resolver.resolve(self.events)?;
        let fits = |events: &[&Event]| {
            events.iter().filter(|it| it.can_be_multiplexed()).count() <= self.counters
        };
        resolver.add_metrics(
            &mut selection,
            &metrics.iter().map(|&it| it.to_owned()).collect::<Vec<_>>(),
            &fits,
        )?;
        Ok(selection)
    }

    fn select(&self, metrics: &[&str]) -> anyhow::Result<Selection> {
        self.select_on(&host(self.identity, self.lacking), metrics)
    }
}

/// Each metric as `name value`, with 10 calls, 1,000 cycles, 2,000 instructions and these raw events.
fn values(selection: &Selection, counts: &[(u64, f64)]) -> String {
    let count = |operand: &Operand| {
        let Operand::Event { id, .. } = operand else { return Some(10.0) };
        match &selection.events[id.0] {
            Event { meaning: Some(EventCode::CYCLES), .. } => Some(1000.0),
            Event { meaning: Some(EventCode::INSTRUCTIONS), .. } => Some(2000.0),
            event => counts.iter().find(|it| it.0 == event.config[0]).map(|it| it.1),
        }
    };
    let line = |metric: &Metric| match metric.formula.as_ref().ok().and_then(|it| it.value(&count))
    {
        Some(value) => format!("{} {}", metric.label, (value * 100.0).round() / 100.0),
        None => format!("{} unknown", metric.label),
    };
    selection.metrics.iter().map(line).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_model_has_its_vendors_split() {
    // Retired and speculated operations, wrong guesses, cycles of flushes, and stalled slots.
    let arm = |front: f64, back: f64| {
        vec![
            (0x3a, 1600.0),
            (0x3b, 2000.0),
            (0x10, 10.0),
            (0x8162, 20.0),
            (0x3e, front),
            (0x3d, back),
            (0x3f, front + back),
        ]
    };
    let intel = |dropping| {
        vec![
            (0x01a4, 5000.0),
            (0x02c2, 2000.0),
            (0x019c, 1000.0),
            (dropping, 100.0),
            (0x02a4, 1500.0),
            (0x0104_010d, 20.0),
            (0x010e, 2200.0),
            (0x010d, 50.0),
        ]
    };
    let atom = |[retiring, front, back]: [u64; 3]| {
        vec![(retiring, 2000.0), (0x73, 500.0), (front, 1000.0), (back, 1500.0)]
    };
    let amd =
        vec![(0xc1, 1200.0), (0x07aa, 1440.0), (0x1_0000_01a0, 960.0), (0x1_0000_1ea0, 2400.0)];
    for (identity, counts, [retiring, bad, front, back]) in [
        ("0x411fd401", arm(2000.0, 4000.0), [20.0, 9.0, 21.0, 50.0]),
        ("0x410fd4f0", arm(2000.0, 4000.0), [20.0, 9.0, 24.0, 47.0]),
        ("0x410fd493", arm(1000.0, 2000.0), [32.0, 12.0, 19.0, 37.0]),
        ("0x410fd490", arm(2000.0, 2000.0), [32.0, 12.0, 19.0, 37.0]),
        ("0x6d0fd490", arm(2000.0, 2000.0), [32.0, 12.0, 19.0, 37.0]),
        ("0x410fd8e0", arm(1000.0, 2000.0), [32.0, 10.0, 18.0, 40.0]),
        ("0x410fd841", arm(3000.0, 5000.0), [16.0, 6.0, 28.0, 50.0]),
        ("0xc00fac30", arm(9999.0, 1400.0), [40.0, 10.0, 15.0, 35.0]),
        ("GenuineIntel-6-55/cpu", intel(0), [50.0, 10.0, 25.0, 15.0]),
        ("GenuineIntel-6-6A/cpu+smt", intel(0x100d), [40.0, 10.0, 18.0, 32.0]),
        ("GenuineIntel-6-8F/cpu+smt", intel(0x10ad), [40.0, 12.0, 18.0, 30.0]),
        ("GenuineIntel-6-BD/cpu_core", intel(0), [40.0, 10.0, 20.0, 30.0]),
        ("GenuineIntel-6-97/cpu_atom+smt", atom([0xc2, 0x71, 0x74]), [40.0, 10.0, 20.0, 30.0]),
        ("GenuineIntel-6-AF/cpu", atom([0x72, 0x71, 0x74]), [40.0, 10.0, 20.0, 30.0]),
        ("GenuineIntel-6-BD/cpu_atom", atom([0x02c2, 0x019c, 0x02a4]), [40.0, 10.0, 20.0, 30.0]),
        ("AuthenticAMD-25-11/cpu+smt", amd.clone(), [20.0, 4.0, 16.0, 40.0]),
        ("AuthenticAMD-26-02/cpu", amd, [15.0, 3.0, 12.0, 30.0]),
    ] {
        let selection = Request { identity, ..V2 }.select(&["TopdownL1"]).unwrap();
        let mut expected = format!(
            "retiring {retiring}, bad_speculation {bad}, frontend_bound {front}, backend_bound {back}"
        );
        let rest = 100.0 - retiring - bad - front - back;
        expected.extend(identity.contains("AMD").then(|| format!(", smt_contention {rest}")));
        assert_eq!(values(&selection, &counts), expected, "{identity}");
        assert!(selection.events.iter().all(|it| it.group == Some(0)), "{identity}");
        let all = Request { identity, ..V2 }.select(&["mpki"]).unwrap();
        assert!(all.metrics.len() >= 6 && all.unknown_metrics().is_empty(), "{identity}");
    }
    let n1 = Request { identity: "0x413fd0c1", ..V2 }.select(&["topdown,l2_mpki"]).unwrap();
    assert_eq!(
        values(&n1, &[(0x23, 100.0), (0x24, 600.0), (0x17, 9.0)]),
        "frontend_stalled 10, backend_stalled 60, l2_mpki 4.5"
    );
}

#[test]
fn what_cannot_be_counted_is_unknown_with_its_reason() {
    for (request, reason) in [
        (Request { identity: "0x480fd010", ..V2 }, "--event-file"),
        (Request { identity: "AuthenticAMD-25-01/cpu", ..V2 }, "--event-file"),
        (Request { identity: "GenuineIntel-6-55/cpu+smt", ..V2 }, "turn SMT off"),
        (Request { lacking: "op_spec", ..V2 }, "bad event \"op_spec\""),
        (Request { counters: 2, ..V2 }, "do not fit"),
    ] {
        let selection = request.select(&["topdown"]).unwrap();
        assert!(selection.metrics[0].formula.is_err() && selection.metrics.len() == 4);
        assert!(
            selection.unknown_metrics()[0].contains(reason),
            "{:?}",
            selection.unknown_metrics()
        );
    }
}

#[test]
fn an_event_is_counted_again_only_if_one_group_cannot_hold_all() {
    let groups = |counters| {
        let selection = Request { events: &["instructions,cs"], counters, ..V2 }
            .select(&["l1d_mpki,l2_mpki", "x=cs/calls"])
            .unwrap();
        selection
            .events
            .iter()
            .map(|it| format!("{} {:?}", it.label, it.group))
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        groups(3),
        "instructions Some(2), cs None, l1d_cache_refill Some(2), l2d_cache_refill Some(2)"
    );
    assert_eq!(
        groups(2),
        "instructions Some(2), cs None, l1d_cache_refill Some(2), l2d_cache_refill Some(3), instructions#2 Some(3)"
    );
}

#[test]
fn formulas_are_read_as_people_type_them() {
    for (formula, expected) in [
        ("x=instructions/calls", 200.0),
        (" X = Instructions - cycles ", 1000.0),
        ("x=instructions-cycles-1", 999.0),
        ("x=cache-misses*1e-1-1", 4.0),
        ("x=cache\\-misses / (2 + 3) * -2", -20.0),
        ("x=core@event=0x3,umask=0@ + r3", 100.0),
        ("x=max(ipc, 3) if cycles > 5 else 0", 3.0),
    ] {
        assert_eq!(
            values(&V2.select(&[formula]).unwrap(), &[(3, 50.0)]),
            format!("x {expected}"),
            "{formula}"
        );
    }
    let deep = format!("x={}1", "(".repeat(500));
    for (typed, words) in [
        ("retirng", "did you mean retiring?"),
        ("x=cyles/2", "did you mean cycles?"),
        ("x=(cycles", ") is missing"),
        ("x=cycles 2", "the end is expected"),
        ("x=x+1", "defined by itself"),
        ("cycles=1", "another name"),
        ("ipc,x=1", "by itself"),
        ("x=", "missing"),
        (&deep, "nests"),
    ] {
        let error = format!("{:#}", V2.select(&[typed]).unwrap_err());
        assert!(error.contains(words), "{typed}: {error}");
    }
}

#[test]
fn each_kind_of_core_has_its_own_metrics() {
    let selection = Request { identity: "GenuineIntel-6-97/PMU", ..V2 }
        .select_on(&Host::new(HYBRID), &["retiring", "x=cs/calls"])
        .unwrap();
    let labels: Vec<_> = selection.metrics.iter().map(|it| &*it.label).collect();
    assert_eq!(labels, ["cpu_atom/retiring/", "x", "cpu_core/retiring/"]);
    assert!(selection.unknown_metrics().is_empty(), "{:?}", selection.unknown_metrics());
}

#[test]
fn a_vendors_file_adds_events_and_metrics() {
    let of_arm = r#"{"product_configuration": {"part_num": "0xd4f"}, "events": {"RARE": {"code": "0x0074"}},
        "metrics": {"mine": {"formula": "RARE / OP_SPEC * 100", "units": "percent of operations"}},
        "groups": {"metrics": {"Mix": {"metrics": ["mine"]}}}}"#;
    let of_intel = r#"{"Events": [{"EventName": "RARE.ONE", "EventCode": "0x0d", "UMask": "0x01", "CounterMask": "1", "EdgeDetect": "1", "MSRIndex": "0x00"}],
        "Metrics": [{"MetricName": "Mine", "MetricGroup": "Mix;X", "Formula": "100 * a / b",
        "Events": [{"Name": "RARE.ONE", "Alias": "a"}], "Constants": [{"Name": "200", "Alias": "b"}]}]}"#;
    let of_perf = "\u{feff}[{\"EventName\": \"rare\", \"EventCode\": \"0x74\"},\r\n{\"EventName\": \"rare\", \"EventCode\": \"1\", \"Unit\": \"iMC\"},\r\n\
        {\"MetricName\": \"mine\", \"MetricGroup\": \"mix\", \"MetricExpr\": \"d_ratio(rare, op_spec)\", \"ScaleUnit\": \"100%\"}]";
    for file in [of_arm, of_intel, of_perf] {
        let selection = Request { file: Some(file), ..V2 }.select(&["mix"]).unwrap();
        assert_eq!(
            values(&selection, &[(0x74, 50.0), (0x0104_010d, 50.0), (0x3b, 200.0)]),
            "mine 25",
            "{file}"
        );
    }
    for (file, words) in [
        (&*of_arm.replace("d4f", "d0c"), "this CPU's model"),
        ("<html>", "not JSON"),
        ("", "not JSON"),
        ("{}", "no event"),
    ] {
        assert!(
            format!("{:#}", Request { file: Some(file), ..V2 }.select(&[]).unwrap_err())
                .contains(words),
            "{file}"
        );
    }
}
