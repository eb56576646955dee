//! What `--sort`, `-e`, `--limit` and `-I` make of the records of `scene::shop`.

use serde_json::json;

use crate::scene::{APP, CODE, Scene, shop};

#[test]
fn the_totals() {
    let report = shop().report_every_way("");
    assert_eq!(report.totals("records,samples,loads,stores,branches"), "12 0 8 1 2");
    assert_eq!(
        report.totals(
            "lost,lost_samples,truncated,collisions,bad_bytes,damaged_records,filtered_out"
        ),
        "0 0 0 0 0 0 0"
    );
    assert_eq!(
        report["events"],
        json!({
            "l1d-access": 8, "l1d-miss": 5, "llc-access": 4, "llc-miss": 4, "tlb-access": 9,
            "tlb-miss": 2, "branch-miss": 1, "remote-access": 1, "memory": 9,
        })
    );
    assert_eq!(
        report["levels"],
        json!({
            "l1": 3, "l2": 1, "llc": 1, "peer": 1, "dram": 1, "remote": 1, "io": 0, "beyond-l1": 0,
            "unknown": 0,
        })
    );
    assert_eq!(report.warnings(), [""; 0]);
}

#[test]
fn rows_are_functions_by_default() {
    let columns =
        "comm,dso,sym,records,loads,stores,branches,levels/l1,events/tlb-miss,mean_latency";
    assert_eq!(
        shop().report("").rows(columns),
        [
            "shop shop main 2 1 0 1 1 0 4.0",
            "shop shop search 1 1 0 0 1 0 6.0",
            "store [kernel.kallsyms] copy_page 1 1 0 0 0 0 600.0",
            "store store compact 3 3 0 0 0 1 180.0",
            "store store main 1 0 0 0 0 0 null",
            "worker shop search 4 2 1 1 1 1 27.0",
        ]
    );
}

#[test]
fn each_key() {
    let scene = shop();
    for (key, expected) in [
        ("comm", "shop 3, store 5, worker 4"),
        ("pid", "100 7, 200 5"),
        ("tid", "100 3, 101 4, 200 5"),
        ("cpu", "0 6, 1 6"),
        ("dso", "[kernel.kallsyms] 1, shop 7, store 4"),
        ("pc", "0x400008 2, 0x40000c 1, 0x401008 6, 0x40100c 1, 0x401010 1, 0xffff800080002008 1"),
        ("mem", "branch 2, dram 1, l1 3, l2 1, llc 1, other 1, peer 1, remote 1, store 1"),
        ("tlb", "hit 7, miss 2, none 3"),
        ("daddr", "0x7000 5, 0x7040 4, null 3"),
        ("paddr", "0x80000 3, 0x80001 3, 0x80002 3, null 3"),
    ] {
        let rows = scene.report(&format!("--sort {key}")).rows(&format!("{key},records"));
        assert_eq!(rows.join(", "), expected);
    }
}

#[test]
fn a_function_is_one_row_for_all_its_threads() {
    let rows = shop().report("-s sym --dso shop").rows("sym,records");
    assert_eq!(rows, ["main 2", "search 5"]);
}

#[test]
fn all_keys_at_once() {
    let keys = "comm,pid,tid,cpu,dso,sym,pc,mem,tlb,daddr,paddr";
    let rows = shop().report(&format!("--sort {keys}")).rows(keys);
    assert_eq!(rows.len(), 12);
    assert_eq!(rows[11], "worker 100 101 1 shop search 0x401010 branch none null null");
    assert_eq!(rows[4], "store 200 200 0 store main 0x400008 other none null null");
    assert_eq!(rows[5], "store 200 200 1 store compact 0x401008 dram miss 0x7040 0x80001");
}

#[test]
fn the_row_with_most_records_comes_first() {
    assert_eq!(shop().report("--sort comm").ranked("comm"), ["store", "worker", "shop"]);
}

#[test]
fn each_event_ranks() {
    let scene = shop();
    for (event, keys, first) in [
        ("l1d-access", "dso", "shop 4"),
        ("l1d-miss", "dso", "store 3"),
        ("llc-access", "pid", "200 4"),
        ("llc-miss", "pid", "200 4"),
        ("tlb-access", "dso", "shop 5"),
        ("tlb-miss", "cpu", "1 2"),
        ("branch-miss", "comm", "shop 1"),
        ("remote-access", "sym", "copy_page 1"),
        ("memory", "pid", "100 5"),
    ] {
        let report = scene.report(&format!("-e {event} --sort {keys}"));
        assert_eq!(report.ranked(&format!("{keys},events/{event}"))[0], first, "{event}");
    }
}

#[test]
fn a_limit_drops_rows_but_not_their_totals() {
    let report = shop().report("--sort comm --limit 2");
    assert_eq!(report.ranked("comm"), ["store", "worker"]);
    assert_eq!(report["records"], 12);
}

#[test]
fn intervals_start_at_the_first_record() {
    let report = shop().report_every_way("-I 35 --sort pid");
    assert_eq!(
        report.ranked("time,pid,records"),
        ["100.0 100 4", "100.035 100 3", "100.07 200 4", "100.105 200 1"]
    );
}

#[test]
fn the_first_record_need_not_be_first_in_the_file() {
    let mut scene = Scene::new();
    for at in [22, 26, 40] {
        scene.loads_of(APP, 0, &[(at, CODE)]);
        scene.recording.end_round();
    }
    scene.loads_of(APP, 1, &[(3, CODE)]);
    let report = scene.report_every_way("-I 20 --sort tid");
    assert_eq!(report.ranked("time,records"), ["100.003 2", "100.023 2"]);
}

#[test]
fn a_wrong_word_gets_the_right_ones() {
    let scene = shop();
    for (flags, named) in
        [("--sort function", "daddr"), ("-e l1-miss", "l1d-miss"), ("--format xml", "csv")]
    {
        let outcome = scene.run(flags);
        assert!(
            matches!(outcome.status, Some(1 | 2)) && outcome.stderr.contains(named),
            "{outcome:?}"
        );
    }
    for flags in ["-I 0", "--pid shop", "--cpu 3-1", "--midr zz", "--limit -1"] {
        assert_eq!(scene.run(flags).status, Some(2), "{flags}");
    }
}

#[test]
fn blanks_in_a_list_do_not_matter() {
    let scene = shop();
    let typed = scene.report("--sort comm,~sym --pid 100,~200~ --cpu 0,~1 --comm shop,~store");
    assert_eq!(typed.json, scene.report("--sort comm,sym --comm shop,store").json);
}
