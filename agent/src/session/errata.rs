//! Keeps ratios and metrics from being built on events that a CPU is known to miscount.

use crate::{
    base::Cpu,
    event::{Event, EventCode, MetricObstacle, Operand, Selection, generic},
    spe::Midr,
};

/// Arm's number for the event that Linux calls `stalled-cycles-frontend`.
const STALL_FRONTEND: u64 = 0x23;

/// Takes their meaning from the miscounted events, so that no ratio finds them. Returns a note on each.
pub fn distrust(selection: &mut Selection, model_of: impl Fn(Cpu) -> Option<Midr>) -> Vec<String> {
    let distrust = |event: &mut Event| {
        let is_raw = event.kind > generic::CACHE;
        let is_generic = event.meaning == Some(EventCode::FRONTEND_STALLS);
        let number = is_generic.then_some(STALL_FRONTEND).or(is_raw.then_some(event.config[0]))?;
        let erratum = event.cpus.iter().find_map(|cpu| model_of(cpu)?.erratum_of_event(number))?;
        event.meaning = None;
        Some(format!("this CPU miscounts {} (erratum {erratum}), so it has no ratio", event.label))
    };
    let notes: Vec<_> = selection.events.iter_mut().map(distrust).collect();
    for metric in &mut selection.metrics {
        let note_on = |operand: &Operand| {
            if let Operand::Event { id, .. } = operand { notes[id.0].clone() } else { None }
        };
        if let Some(note) = metric.formula.iter().flat_map(|it| it.leaves()).find_map(note_on) {
            metric.formula = Err(MetricObstacle::NotSupported(note));
        }
    }
    notes.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::event::{Pmus, Resolver};

    #[test]
    fn on_ampere_one_only_the_frontends_stalls_lose_their_ratio() {
        let sysfs = tempfile::tempdir().unwrap();
        let (pmus, cpus) = (&Pmus::read(sysfs.path()).unwrap(), &"0-1".parse().unwrap());
        let names = ["cycles,stalled-cycles-frontend,stalled-cycles-backend,r3e,r11"];
        let events = Resolver { pmus, cpus, tracefs: Path::new("/") }.resolve(&names).unwrap();
        for (midr, trusted) in
            [(0xc00f_ac30, [true, false, true, false, true]), (0x413f_d0c1, [true; 5])]
        {
            let mut events = events.clone();
            let notes = distrust(&mut events, |_| Some(Midr(midr)));
            assert!(events.events.iter().map(|event| event.meaning.is_some()).eq(trusted));
            assert_eq!(notes.len(), trusted.iter().filter(|&&it| !it).count());
        }
    }
}
