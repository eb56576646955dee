//! Each fast path against the plain way to the same answer.

use std::collections::BTreeMap;

use proptest::{collection::vec, option, prelude::*, sample::select};

use super::{pcs::PcCounts, *};
use crate::{
    base::Level,
    model::{Loads, MemoryStats},
    spe::{Access, Events, ExecutionUnit, Kind, Kinds, Operation, Record, SourceTable},
};

prop_compose! {
    fn records()(
        pc in 0..100u64,
        time in 0..500u64,
        operation in option::of(select(&[
            Operation::Load(Access::GeneralRegisters),
            Operation::Store(Access::GeneralRegisters),
            Operation::Other { unit: ExecutionUnit::Reserved(0), floating_point: false },
        ][..])),
        events in any::<u64>().prop_map(Events::from_bits_retain),
        source in option::of(0..40u64),
        total_latency: Option<u16>,
        issue_latency: Option<u16>,
        translation_latency: Option<u16>,
    ) -> Record {
        let (pc, time) = (Some(Address(pc)), Some(Ticks(time)));
        Record { pc, operation, events, source, total_latency, issue_latency, translation_latency, time, ..Record::default() }
    }
}

fn samples(most: usize) -> impl Strategy<Value = Vec<PackedSample>> {
    vec(
        records().prop_map(|record| {
            PackedSample::of_spe(&record, &Kinds::new(Some(SourceTable::Common))).unwrap()
        }),
        0..most,
    )
}

proptest! {
    #[test]
    fn a_sample_has_the_kind_that_a_match_gives(
        record in records(),
        table in option::of(Just(SourceTable::Common)),
    ) {
        let tlb_miss = record.events.contains(Events::TLB_MISS);
        let (kind, tlb_miss) = match record.operation {
            Some(Operation::Load(_)) => (Kind::load(Level::of_load(&record, table)), tlb_miss),
            Some(Operation::Store(_)) => (Kind::STORE, tlb_miss),
            Some(Operation::Branch { .. }) => (Kind::BRANCH, false),
            _ => (Kind::OTHER, false),
        };
        let sample = PackedSample::of_spe(&record, &Kinds::new(table)).unwrap();
        prop_assert_eq!(sample.latency(), record.total_latency);
        prop_assert_eq!((sample.kind, sample.missed_tlb()), (kind, tlb_miss));
        let may_branch = matches!(kind, Kind::BRANCH | Kind::OTHER);
        prop_assert_eq!(sample.was_mispredicted(), may_branch && record.events.contains(Events::MISPREDICTED));
        let is_saturated = matches!(record.total_latency, Some(4095 | 65535));
        let waited = record.issue_latency.filter(|_| !is_saturated).unwrap_or(0);
        let stall = record.total_latency.unwrap_or(0).saturating_sub(waited).saturating_sub(6);
        let stall = kind.level().map_or(0, |_| stall.into());
        prop_assert_eq!((sample.timed().stall(), sample.is_slow_load()), (stall, stall > 0));
    }

    #[test]
    fn a_census_gives_what_counting_each_sample_does(samples in samples(100), weight in 1..20u8) {
        let (mut kind_counts, mut stats, weight) = (KindCounts::default(), MemoryStats::default(), f64::from(weight));
        for sample in &samples {
            kind_counts.count(sample);
        }
        kind_counts.add_to(&mut stats, weight);
        let plainly = |wanted: &dyn Fn(&PackedSample) -> bool| {
            let mut loads = Loads::default();
            for sample in samples.iter().filter(|sample| wanted(sample)) {
                loads.add(&sample.bin(), weight);
            }
            loads
        };
        for level in Level::ALL {
            prop_assert_eq!(*stats.at(level), plainly(&|it| it.kind == Kind::load(level)));
        }
        prop_assert_eq!(stats.stores, plainly(&|it| it.kind == Kind::STORE).all);
        prop_assert_eq!(stats.branch_misses, plainly(&|it| it.was_mispredicted()).all);
        prop_assert_eq!(stats.tlb_misses, plainly(&|it| it.missed_tlb()).all);
        prop_assert_eq!(stats.all, plainly(&|_| true).all);
    }

    #[test]
    fn subsets_part_samples_as_a_filter_does(samples in samples(200)) {
        let (mut taken, mut left) = <(Vec<&PackedSample>, Vec<&PackedSample>)>::default();
        for mut subset in Subset::covering(&samples) {
            taken.extend(subset.take(PackedSample::missed_tlb).members());
            left.extend(subset.members());
        }
        prop_assert_eq!((taken, left), samples.iter().partition(|sample| sample.missed_tlb()));
    }

    #[test]
    fn the_quicker_ways_to_take_agree_with_the_plain_one(samples in samples(200), displacement in 0..20u64) {
        let code = [Address(10)..Address(30), Address(50)..Address(51), Address(70)..Address(60)];
        let wanted = |sample: &PackedSample| {
            let linked = Address(sample.pc.0.wrapping_sub(displacement));
            code.iter().any(|range| range.contains(&linked))
        };
        for mut all in Subset::covering(&samples) {
            all.take(PackedSample::missed_tlb);
            let [mut plain, mut few, mut within] = [all; 3];
            let expected = (plain.take(wanted), plain);
            prop_assert_eq!((few.take_few(|sample| sample.pc.0 < 80, wanted), few), expected);
            prop_assert_eq!((within.take_within(&code, displacement), within), expected);
        }
    }

    #[test]
    fn pcs_are_counted_across_batches(pcs in vec(0..50u64, 0..6000), calls in 1..4000usize) {
        let (mut all, mut call, mut plain) = <(PcCounts, PcCounts, BTreeMap<_, u64>)>::default();
        for pcs in pcs.chunks(calls) {
            for &pc in pcs {
                call.count(Address(pc));
                *plain.entry(Address(pc)).or_default() += 1;
            }
            all.take_in(&mut call);
        }
        all.settle();
        prop_assert_eq!(all.iter().collect::<BTreeMap<_, _>>(), plain);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_queue_finds_what_a_filter_does(
        rounds in vec((samples(2000), any::<bool>(), vec([0..520u64, 0..520], 0..20), 0..520u64), 1..4),
    ) {
        let (mut queue, mut plain) = (Queue::default(), Vec::new());
        for (mut samples, in_order, searches, cut) in rounds {
            if in_order {
                samples.sort_by_key(PackedSample::time);
            }
            queue.extend(samples.iter().copied());
            plain.extend(samples);
            plain.sort_by_key(PackedSample::time);
            for [since, until] in searches {
                let inside = plain.iter().filter(|sample| (since..until).contains(&sample.time().0));
                prop_assert!(queue.between(Ticks(since), Ticks(until)).iter().eq(inside));
            }
            let mut read = Vec::new();
            for until in [cut / 2, u64::MAX] {
                queue.read_on(Ticks(until), Ticks(cut), |samples| read.extend_from_slice(samples));
            }
            prop_assert!(read.iter().eq(plain.iter().filter(|sample| sample.time().0 < cut)));
            queue.forget_read();
            plain.retain(|sample| sample.time().0 >= cut);
        }
    }
}
