//! Gives `-e arm_spe/TERMS/MODIFIERS` its meaning on this host.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Config, Modifiers, Pmu, Pmus,
    pmu::config_word,
    syntax::{self, Form, Term},
};
use crate::base::CpuSet;

const TIMESTAMPS: &str = "ts_enable";

/// What to sample on the CPUs of one PMU.
#[derive(Clone, Debug)]
pub struct SpePmuEvent {
    pub label: String,
    pub pmu: Pmu,
    pub cpus: CpuSet,
    pub config: Config,
    pub period: u64,
    pub modifiers: Modifiers,
}

impl SpePmuEvent {
    /// One event for each named PMU that serves some of `cpus`. A term can override `period`.
    pub fn resolve(lists: &[&str], period: u64, pmus: &Pmus, cpus: &CpuSet) -> Result<Vec<Self>> {
        let mut events = Vec::<Self>::new();
        for list in lists {
            for item in syntax::items(list).with_context(|| format!("bad event list {list:?}"))? {
                for text in item.members {
                    let named = Self::named(text, item.modifiers, period, pmus, cpus);
                    for event in named.with_context(|| format!("bad event {text:?}"))? {
                        let name = &event.pmu.name;
                        ensure!(
                            events.iter().all(|other| other.pmu.name != *name),
                            "{name} takes one event at a time; put all terms in one -e"
                        );
                        events.push(event);
                    }
                }
            }
        }
        Ok(events)
    }

    fn named(
        text: &str,
        of_group: Modifiers,
        period: u64,
        pmus: &Pmus,
        cpus: &CpuSet,
    ) -> Result<Vec<Self>> {
        let (head, terms, letters) = match syntax::form(text)? {
            Form::Plain { name, suffix } => (name, Vec::new(), suffix),
            Form::Terms { head, terms, modifiers } => (head, terms, modifiers),
        };
        let named: Vec<_> = pmus.named(head).into_iter().filter(|pmu| pmu.is_spe()).collect();
        if named.is_empty() {
            let known: Vec<_> = pmus.iter().filter(|it| it.is_spe()).map(|it| &*it.name).collect();
            bail!("SPE is recorded alone; write arm_spe/TERMS/, or name {}", known.join(" or "));
        }
        let modifiers = Modifiers::parse(letters)? | of_group;
        ensure!(
            !modifiers.excludes(Modifiers::USER) || !modifiers.excludes(Modifiers::KERNEL),
            "it leaves nothing to sample; add u or k"
        );
        ensure!(!modifiers.contains(Modifiers::NOT_IDLE), "SPE cannot skip the idle task; drop I");

        let mut events = Vec::new();
        for pmu in named {
            let inner = text.split('/').nth(1).unwrap_or_default();
            let mut event = Self {
                label: format!("{}/{inner}/{letters}", pmu.name),
                pmu: pmu.clone(),
                cpus: pmu.serves(cpus),
                config: Config::default(),
                period,
                modifiers,
            };
            // Without timestamps, no sample can be matched with its thread and its mappings.
            pmu.set_field(&mut event.config, TIMESTAMPS, 1)?;
            terms.iter().try_for_each(|&term| event.set(term))?;
            events.push(event);
        }
        events.retain(|event| !event.cpus.is_empty());
        ensure!(!events.is_empty(), "its PMU serves none of CPUs {cpus}; change -C");
        Ok(events)
    }

    fn set(&mut self, term: Term<'_>) -> Result<()> {
        match (term.name, config_word(term.name)) {
            ("name", _) => term.value.context("name needs a value")?.clone_into(&mut self.label),
            ("period", _) => self.period = term.number()?,
            ("freq", _) => bail!("SPE cannot keep to a frequency; give period=N, or -c N"),
            (_, Some(word)) => self.config[word] |= term.number()?,
            (name, None) => self.pmu.set_field(&mut self.config, name, term.number()?)?,
        }
        Ok(())
    }

    pub fn has_timestamps(&self) -> bool {
        let mut config = self.config;
        self.pmu.set_field(&mut config, TIMESTAMPS, 1).is_ok() && config == self.config
    }

    pub fn samples_kernel(&self) -> bool {
        !self.modifiers.excludes(Modifiers::KERNEL)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn resolve(list: &str, cpus: &str) -> Result<Vec<SpePmuEvent>> {
        let sysfs = tempfile::tempdir().unwrap();
        for (pmu, kind, cpus) in [("arm_spe_0", "9", "0-1"), ("arm_spe_1", "10", "2-3")] {
            fs::create_dir_all(sysfs.path().join(pmu).join("format")).unwrap();
            for (file, text) in [
                ("type", kind),
                ("cpumask", cpus),
                ("format/ts_enable", "config:0"),
                ("format/load_filter", "config:33"),
                ("format/min_latency", "config2:0-11"),
                ("format/inv_data_src_filter", "config4:0-63"),
            ] {
                fs::write(sysfs.path().join(pmu).join(file), text).unwrap();
            }
        }
        SpePmuEvent::resolve(&[list], 4096, &Pmus::read(sysfs.path())?, &cpus.parse()?)
    }

    #[test]
    fn a_family_is_each_pmu_on_its_own_cpus() {
        let events = resolve("arm_spe/load_filter, min_latency=0x20/:u", "1-3").unwrap();
        let places: Vec<_> = events.iter().map(|it| (it.pmu.kind, it.cpus.to_string())).collect();
        assert_eq!(places, [(9, "1".into()), (10, "2-3".into())]);
        assert_eq!((events[1].config, events[1].period), ([1 << 33 | 1, 0, 32, 0, 0], 4096));
        let filtered = resolve("arm_spe/inv_data_src_filter=0x101/", "0").unwrap();
        assert_eq!(filtered[0].config, [1, 0, 0, 0, 0x101]);
        assert!(!events[1].samples_kernel());
    }

    #[test]
    fn each_pmu_can_have_its_own_terms() {
        let events = resolve("arm_spe_0:k,arm_spe_1/ts_enable=0,period=8192/", "0-3").unwrap();
        let settings: Vec<_> = events.iter().map(|it| (it.config[0], it.period)).collect();
        assert_eq!(settings, [(1, 4096), (0, 8192)]);
    }

    #[test]
    fn what_spe_cannot_do_is_refused_with_a_remedy() {
        for (list, remedy) in [
            ("cycles", "arm_spe_0 or arm_spe_1"),
            ("arm_spe//,arm_spe_0//", "one -e"),
            ("arm_spe/freq=99/", "-c N"),
            ("arm_spe/loads/", "load_filter"),
            ("arm_spe/min_latency=4096/", "at most 4095"),
            ("arm_spe//h", "add u or k"),
            ("arm_spe_1//", "change -C"),
        ] {
            let error = format!("{:#}", resolve(list, "0").unwrap_err());
            assert!(error.contains(remedy), "{list}: {error}");
        }
    }
}
