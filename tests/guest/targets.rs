//! Ways to name a program, and programs that probes cannot see.

use vm_tests::program::{Loaded, Program};

use crate::agent::{assert_contains, load, stat_during, succeed};

#[test]
fn ids_names_tags_and_pins_each_get_their_own_rows() {
    let programs = ["short", "leaf_of_2000_instructions", "short_plus_100", "caller"].map(load);
    let ids = programs.each_ref().map(|(_, id)| *id);
    let (shown, _) = succeed(&format!("bpftool prog show id {}", ids[2]));
    let tag = shown.split_whitespace().skip_while(|word| *word != "tag").nth(1).unwrap();
    succeed(&format!("bpftool prog pin id {} /sys/fs/bpf/pinned", ids[3]));

    let targets = format!(
        "-b {0},name:leaf_of_2000_instructions,{0} -b tag:{tag} -b pinned:/sys/fs/bpf/pinned",
        ids[0]
    );
    let results = stat_during(&targets, |_| {
        for ((program, _), calls) in programs.iter().zip([100, 200, 300, 400]) {
            program.run(calls).unwrap();
        }
    });
    std::fs::remove_file("/sys/fs/bpf/pinned").unwrap();
    assert_eq!(ids.map(|id| results.count(id, "calls")), [100, 200, 300, 400]);
    assert_eq!(
        results.total(ids[1], "calls").target,
        format!("leaf_of_2000_instructions (prog {})", ids[1])
    );

    let (listing, _) = succeed("spe-agent list");
    assert_contains(&listing, "cycles or cpu-cycles");
    assert_contains(&listing, "software");
    assert!(
        listing.lines().any(|line| line.contains("short_plus_100") && line.contains(tag)),
        "{listing}"
    );
}

#[test]
fn programs_that_probes_cannot_see_are_not_idle() {
    let dispatcher = Loaded::new("dispatcher").unwrap();
    let first = dispatcher.program().unwrap();
    let (next, next_id) = load("short");
    dispatcher.jump_to(&next).unwrap();
    let bare = Program::without_btf(2).unwrap();
    let (first_id, bare_id) = (first.id().unwrap(), bare.id().unwrap());

    let results = stat_during(&format!("-b {first_id},{next_id},{bare_id} -e cpu-clock"), |_| {
        first.run(1000).unwrap();
        bare.run(1000).unwrap();
    });
    assert_eq!(results.count(first_id, "calls"), 1000);
    for (id, status) in [(next_id, "not-supported+tail-called"), (bare_id, "not-supported+no-btf")]
    {
        for event in ["calls", "cpu-clock"] {
            let row = results.total(id, event);
            assert_eq!((row.count, &*row.status), (None, status));
        }
    }
    assert_contains(&results.notes, "tail call");
    assert_contains(&results.notes, "no BTF");
}
