//! Functions that return with `retaa`, on a CPU with pointer authentication.

use crate::{
    agent::{assert_near, stat_command, tell},
    workload::functions,
};

#[test]
fn each_kind_of_epilogue_ends_its_call_and_is_counted_in_it() {
    let inner = ["small", "medium", "large"];
    let count = |names: &[&str], event: &str| {
        stat_command(
            &format!("{} --no-mem -e {event}", functions("sealed", names)),
            "sealed",
            "done",
        )
    };
    let all = [&inner[..], &["outer"]].concat();
    let (nested, alone) = (count(&all, "instructions:u"), count(&["outer"], "instructions:u"));
    let means = all.iter().map(|&name| nested.per_call(name, "instructions:u")).collect::<Vec<_>>();
    tell(&format!("({means:?}) "));
    assert!(all.iter().all(|&name| nested.calls(name) == (100, 0)));
    // `outer` is `paciasp`, a push, a move, three calls, a pop and `retaa`.
    assert_near(means[3], means[..3].iter().sum::<f64>() + 8.0, 0.5);
    assert_near(alone.per_call("outer", "instructions:u"), means[3], 0.5);

    let with_kernel = count(&all, "instructions");
    let outer = with_kernel.total("outer", "instructions");
    tell(&format!("({:?} +-{:?}) ", outer.per_call, outer.probe_noise));
    assert_near(outer.per_call.unwrap(), means[3], outer.probe_noise.unwrap());
}
