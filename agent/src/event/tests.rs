//! Event lists against sysfs trees made for the test. Expected numbers are the kernel's ABI.

use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

const ARM_SERVER: &[(&str, &str)] = &[
    ("pmus/software/type", "1"),
    ("pmus/armv8_pmuv3_0/type", "8"),
    ("pmus/armv8_pmuv3_0/cpus", "0-3"),
    ("pmus/armv8_pmuv3_0/format/event", "config:0-15"),
    ("pmus/armv8_pmuv3_0/format/long", "config1:0"),
    ("pmus/armv8_pmuv3_0/events/sample_feed", "event=0x4001"),
    ("pmus/armv8_pmuv3_0/events/bus_access", "event=0x19"),
    ("pmus/arm_dsu_0/type", "10"),
    ("pmus/arm_dsu_0/cpumask", "0"),
    ("pmus/arm_dsu_0/format/event", "config:0-31"),
    ("pmus/arm_dsu_0/events/bus_access", "event=0x19"),
    ("pmus/arm_spe_0/type", "9"),
    ("pmus/arm_spe_0/cpumask", "0-3"),
    ("tracefs/events/sched/sched_switch/id", "321"),
];

pub(super) const HYBRID: &[(&str, &str)] = &[
    ("pmus/cpu_core/type", "4"),
    ("pmus/cpu_core/cpus", "0-1"),
    ("pmus/cpu_core/format/event", "config:0-7,32-35"),
    ("pmus/cpu_core/format/umask", "config:8-15"),
    ("pmus/cpu_core/format/edge", "config:18"),
    ("pmus/cpu_core/events/mem-loads", "event=0xcd,umask=0x1"),
    ("pmus/cpu_core/events/slots", "event=0x00,umask=0x4"),
    ("pmus/cpu_core/events/slots.scale", "0.5"),
    ("pmus/cpu_core/events/slots.unit", "halves"),
    ("pmus/cpu_core/events/by-mask", "event=0x2,umask=?"),
    ("pmus/cpu_atom/type", "10"),
    ("pmus/cpu_atom/cpus", "2-3"),
    ("pmus/cpu_atom/format/event", "config:0-7"),
    ("pmus/cpu_atom/events/mem-loads", "event=0xd0"),
];

pub(super) struct Host(pub TempDir);

impl Host {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let root = TempDir::new().unwrap();
        for (path, content) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        Self(root)
    }

    fn resolve_on(&self, cpus: &str, list: &str) -> anyhow::Result<Selection> {
        let pmus = &Pmus::read(&self.0.path().join("pmus"))?;
        Resolver { pmus, cpus: &cpus.parse()?, tracefs: &self.0.path().join("tracefs") }
            .resolve(&[list])
    }

    fn events(&self, list: &str) -> Vec<Event> {
        self.resolve_on("0-3", list).unwrap().events
    }

    /// Each event as "label type config cpus".
    fn summary(&self, list: &str) -> Vec<String> {
        let line = |e: &Event| format!("{} {} {:#x} {}", e.label, e.kind, e.config[0], e.cpus);
        self.events(list).iter().map(line).collect()
    }

    fn error(&self, list: &str) -> String {
        format!("{:#}", self.resolve_on("0-3", list).unwrap_err())
    }
}

#[test]
fn a_pmu_that_cannot_be_read_fails_only_what_needs_it() {
    let odd = [
        ("pmus/hisi_sccl3_l3c0/type", "20"),
        ("pmus/hisi_sccl3_l3c0/cpumask", "-1"),
        ("pmus/garbled_0/type", "21"),
        ("pmus/garbled_0/cpumask", "ff,ffffffff"),
        ("pmus/untyped/cpumask", "0"),
    ];
    let host = Host::new(&[ARM_SERVER, &odd].concat());
    assert_eq!(host.summary("cycles,bus_access"), ["cycles 0 0x0 0-3", "bus_access 8 0x19 0-3"]);
    let shared = |name| host.error(&format!("{name}/config=1/")).replace(name, "");
    assert_eq!(shared("hisi_sccl3_l3c0"), shared("arm_dsu_0"));
    assert!(host.error("garbled/config=1/").contains("garbled_0/cpumask"));
    assert!(host.error("untyped/config=1/").contains("cannot read the type"));

    let host = Host::new(&[HYBRID, &[("pmus/cpu_atom/cpus", "?")]].concat());
    assert!(host.error("cycles").contains("cpu_atom/cpus"));
}

#[test]
fn each_form_has_the_kernels_code_and_the_users_spelling() {
    let host = Host::new(ARM_SERVER);
    for (name, kind, config) in [
        ("cpu-cycles", 0, 0),
        ("idle-cycles-backend", 0, 8),
        ("branch-misses", 0, 5),
        ("cs", 1, 3),
        ("cgroup-switches", 1, 11),
        ("L1-dcache-load-misses", 3, 0x1_0000),
        ("l1d-miss-store", 3, 0x1_0100),
        ("L1-icache-speculative-read", 3, 0x201),
        ("L2", 3, 2),
        ("dTLB-misses", 3, 0x1_0003),
        ("branch-loads", 3, 5),
        ("r1a8", 4, 0x1a8),
        ("SAMPLE_FEED", 8, 0x4001),
        ("bus_access", 8, 0x19),
        ("armv8_pmuv3_0/event=0x11,long/", 8, 0x11),
        ("armv8_pmuv3/sample_feed/k", 8, 0x4001),
        ("armv8_pmuv3_0/r0x23/", 8, 0x23),
        ("armv8_pmuv3_0/config=17,period=1000/", 8, 17),
        ("armv8_pmuv3_0/instructions/", 0, 1),
        ("sched:sched_switch", 2, 321),
        ("duration_time", 1, 0),
    ] {
        assert_eq!(host.summary(name), [format!("{name} {kind} {config:#x} 0-3")]);
    }
    assert_eq!(host.events("armv8_pmuv3_0/event=1,long/")[0].config, [1, 1, 0, 0, 0]);
}

#[test]
fn every_listed_cache_event_resolves_to_itself() {
    for (code, name) in generic::caches() {
        assert_eq!(generic::lookup(&name), Some(code), "{name}");
    }
}

#[test]
fn lists_keep_their_order_however_they_are_spaced() {
    let selection =
        Host::new(ARM_SERVER).resolve_on("0", " cs , calls,cycles/name='a,b'/,\r\n").unwrap();
    let [first, second] = [0, 1].map(|index| Selected::Event(EventId(index)));
    assert_eq!(selection.order, [first, Selected::Calls, second]);
    assert_eq!(selection.events[1].label, "a,b");
}

#[test]
fn a_groups_modifiers_reach_its_members_but_not_their_labels() {
    let events = Host::new(ARM_SERVER).events("cs,{cycles,instructions:u}:kD,{branches}");
    let seen: Vec<_> = events.iter().map(|e| (&*e.label, e.modifiers, e.group)).collect();
    let shared = Modifiers::KERNEL | Modifiers::PINNED;
    assert_eq!(
        seen,
        [
            ("cs", Modifiers::empty(), None),
            ("cycles", shared, Some(1)),
            ("instructions:u", shared | Modifiers::USER, Some(1)),
            ("branches", Modifiers::empty(), Some(3)),
        ]
    );
    assert!(events[1].modifiers.excludes(Modifiers::USER));
    assert!(!events[0].modifiers.excludes(Modifiers::USER));
}

#[test]
fn a_hybrid_cpu_gets_one_event_for_each_core_pmu() {
    let host = Host::new(HYBRID);
    assert_eq!(
        host.summary("instructions:k,LLC-loads,r3c,mem-loads,slots,cs,cpu_atom/cycles/"),
        [
            "cpu_atom/instructions/k 0 0xa00000001 2-3",
            "cpu_core/instructions/k 0 0x400000001 0-1",
            "cpu_atom/LLC-loads/ 3 0xa00000002 2-3",
            "cpu_core/LLC-loads/ 3 0x400000002 0-1",
            "cpu_atom/r3c/ 10 0x3c 2-3",
            "cpu_core/r3c/ 4 0x3c 0-1",
            "cpu_atom/mem-loads/ 10 0xd0 2-3",
            "cpu_core/mem-loads/ 4 0x1cd 0-1",
            "slots 4 0x400 0-1",
            "cs 1 0x3 0-3",
            "cpu_atom/cycles/ 0 0xa00000000 2-3",
        ]
    );
    assert_eq!(host.resolve_on("1", "cycles").unwrap().events.len(), 1);
    assert!(host.resolve_on("1", "cpu_atom/cycles/").is_err());
    // The limit is for one CPU, so these 32 events fit.
    assert_eq!(host.events(&"cycles,".repeat(16)).len(), 32);
}

#[test]
fn terms_fill_split_fields_and_override_a_named_event() {
    let host = Host::new(HYBRID);
    let config = |text| host.events(text)[0].config[0];
    assert_eq!(config("cpu_core/event=0x3c5,edge/"), 0x3_0004_00c5);
    assert_eq!(config("cpu_core/umask=2,mem-loads/"), 0x2cd);
    assert_eq!(config("cpu_core/by-mask,umask=7/"), 0x702);
    assert!(host.error("by-mask").contains("cpu_core/by-mask,umask=N/"));
    assert_eq!(host.events("slots")[0].unit, Unit::Scaled { name: "halves".into(), scale: 0.5 });
}

#[test]
fn mistakes_name_their_cause_and_remedy() {
    let host = Host::new(ARM_SERVER);
    for (list, message) in [
        ("cyles", "did you mean cycles?"),
        ("instrucions:u", "did you mean instructions?"),
        ("cache_misses", "did you mean cache-misses?"),
        ("sample_fed", "did you mean sample_feed?"),
        ("zzzzzz", "no such event; `spe-agent list events`"),
        ("iTLB-stores", "no such event"),
        ("cycles:x", "'x' is no modifier"),
        ("armv8_pmuv3_0/event=0x10000/", "at most 65535"),
        ("armv8_pmuv3_0/event=ten/", "decimal or 0x"),
        ("armv8_pmuv3_0/evnt=1/", "it has: event, long"),
        ("armv8_pmuv3_0/sample_fed/", "did you mean sample_feed?"),
        ("armv8_pmuv3_0/event=1", "closing / is missing"),
        ("arm_pmuv3_0/event=1/", "did you mean armv8_pmuv3_0?"),
        ("arm_dsu_0/bus_access/", "many CPUs at once"),
        ("arm_spe//", "use --mem"),
        ("{cycles,cs", "closing } is missing"),
        ("{cycles,{cs}}", "do not nest"),
        ("cycles/name==1+1/", "starts with a letter"),
        ("cycles/name=a\x1b[2J/", "control character"),
        ("sched:no_such", "list tracepoints"),
        (" , ", "names no event"),
        (&"cs,".repeat(17), "at most 16 events"),
    ] {
        let error = host.error(list);
        assert!(error.contains(message), "{list}: {error}");
    }
}

proptest! {
    #[test]
    fn any_list_gives_events_or_an_error(
        list in "(cycles|cpu_core|event|name|l1d|r|0x|1|é|u|[-{}/,:='? ]){0,12}"
    ) {
        if let Ok(selection) = Host::new(HYBRID).resolve_on("0-3", &list) {
            prop_assert!(!selection.order.is_empty());
        }
    }
}
