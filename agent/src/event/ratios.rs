//! The formulas that are shown beside an event whenever their other event is counted too.

use std::sync::LazyLock;

use super::{
    formula::Formula,
    generic::{self, EventCode},
};

pub struct RatioFormula {
    /// Its name for `-M`, and its formula as that would take it.
    pub name: String,
    pub text: String,
    pub formula: Formula<EventCode>,
    pub beside: EventCode,
    pub is_percentage: bool,
    /// As perf prints it.
    pub caption: String,
}

pub static RATIOS: LazyLock<Vec<RatioFormula>> = LazyLock::new(|| {
    let ratio = |name: &str, text: &str, is_percentage, caption: &str| {
        let named =
            Formula::parse(text, &|it| generic::lookup(it).is_some()).expect("it is a formula");
        let mut codes = Vec::new();
        let formula = named.bind(&mut |name| {
            codes.extend(generic::lookup(name));
            Ok(Formula::Leaf(codes[codes.len() - 1]))
        });
        let [name, text, caption] = [name, text, caption].map(str::to_owned);
        RatioFormula {
            name,
            text,
            formula: formula.expect("its events are generic"),
            beside: codes[0],
            is_percentage,
            caption,
        }
    };
    let mut all = vec![
        ratio("ipc", "instructions / cycles", false, "insn per cycle"),
        ratio("ghz", "cycles / cpu-clock", false, "GHz"),
        ratio("branch_miss_rate", "branch-misses / branches", true, "of all branches"),
        ratio("cache_miss_rate", "cache-misses / cache-references", true, "of all cache refs"),
        ratio(
            "frontend_cycles_idle",
            "stalled-cycles-frontend / cycles",
            true,
            "frontend cycles idle",
        ),
        ratio(
            "backend_cycles_idle",
            "stalled-cycles-backend / cycles",
            true,
            "backend cycles idle",
        ),
    ];
    for (code, misses) in generic::caches() {
        let Some((accesses, cache)) = code.accesses() else { continue };
        let name = misses.to_lowercase().replace("misses", "miss_rate").replace('-', "_");
        let text = format!("{misses} / {}", generic::name_of(accesses).unwrap_or_default());
        all.push(ratio(&name, &text, true, &format!("of all {cache} accesses")));
    }
    all
});
