//! Packets and levels. Real captures are decoded in tests/captures.rs.

use proptest::prelude::*;

use super::*;
use crate::base::{Address, Level, Thread, Ticks};

fn bytes(hex: &str) -> Vec<u8> {
    hex.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn packets(hex: &str) -> Vec<Packet> {
    Packets::new(&bytes(hex)).map(|(packet, _)| packet).collect()
}

#[test]
fn packets_seen_on_hardware_make_a_record() {
    let buffer = bytes(
        "b0 5c 8b 8c 86 c2 c0 ff c0 00 00 65 80 5f 00 00 49 16 52 1e 03 98 f5 01 \
         b2 28 6b 09 03 37 0e ff 00 b3 e8 09 8a d8 0b 08 00 80 43 0b 71 6c f8 a5 83 00 0c 00 00",
    );
    let access = Access::Ordered { atomic: true, exclusive: false, acquire_release: true };
    let expected = Record {
        pc: Some(Address(0xffff_c0c2_868c_8b5c)),
        thread: Some(Thread(24448)),
        operation: Some(Operation::Load(access)),
        events: Events::RETIRED
            | (Events::L1_ACCESS | Events::L1_MISS)
            | Events::TLB_ACCESS
            | (Events::LLC_ACCESS | Events::LLC_MISS),
        total_latency: Some(501),
        data_address: Some(Address(0xffff_0e37_0309_6b28)),
        physical_address: Some(0x80b_d88a_09e8),
        source: Some(11),
        time: Some(Ticks(13_196_348_225_644)),
        ..Record::default()
    };
    assert_eq!(Records::new(&buffer).collect::<Vec<_>>(), [expected]);
    assert_eq!(RawAddress(0xc0ff_c0c2_868c_8b5c).exception_level(), 2);
    assert_eq!(RawAddress(0x0b00_ffff_0000_1000).canonical(), Address(0xffff_0000_1000));
}

#[test]
fn payloads_come_in_every_size_and_headers_can_be_extended() {
    let events = |bits| Packet::Events(Events::from_bits_retain(bits));
    assert_eq!(
        packets("42 02 62 00 00 08 00 72 00 00 00 00 00 00 00 80 53 01 02"),
        [events(2), events(1 << 19), events(1 << 63), Packet::DataSource(0x201)]
    );
    assert_eq!(
        packets("21 9a 07 00 20 b4 01 00 00 00 00 00 00 00 9c 03 00"),
        [
            Packet::Latency { kind: LatencyKind::Other(10), cycles: 7 },
            Packet::Address { kind: AddressKind::PreviousBranchTarget, value: RawAddress(1) },
            Packet::Latency { kind: LatencyKind::AlternateIssue, cycles: 3 },
        ]
    );
    assert_eq!(packets("01 22 00 ff ff ff ff ff 01"), [Packet::End, Packet::Padding, Packet::End]);
}

#[test]
fn every_operation_subclass_is_told_apart() {
    use Operation::{Branch, Load, Other, Reserved, Store};

    let vector = Vector { bits: 256, predicated: true };
    let general = ExecutionUnit::General { conditional: true, simd: true };
    let role = BranchRole::Return;
    for (hex, expected) in [
        ("48 05", Other { unit: general, floating_point: false }),
        ("48 3e", Other { unit: ExecutionUnit::Sve(vector), floating_point: true }),
        ("48 9c", Other { unit: ExecutionUnit::Sme { bits: 1024 }, floating_point: false }),
        ("49 00", Load(Access::GeneralRegisters)),
        ("49 05", Store(Access::SimdRegisters)),
        ("49 10", Load(Access::UnspecifiedRegisters)),
        ("49 15", Store(Access::AllocationTags)),
        ("49 20", Load(Access::MemoryCopy)),
        ("49 25", Store(Access::MemorySet)),
        ("49 30", Load(Access::SystemRegister)),
        (
            "49 0b",
            Store(Access::Ordered { atomic: false, exclusive: true, acquire_release: false }),
        ),
        ("49 bc", Load(Access::Vector { vector, gather_scatter: true })),
        ("49 45", Store(Access::GuardedStack { common: true })),
        ("49 24", Load(Access::Reserved(0x24))),
        ("4a 12", Branch { conditional: false, indirect: true, guarded_stack: false, role }),
        ("4b 07", Reserved { class: 3, payload: 7 }),
    ] {
        assert_eq!(packets(hex), [Packet::Operation(expected)], "{hex}");
    }
}

#[test]
fn damage_costs_one_record_and_is_counted() {
    const PC: &str = "b0 10 22 33 44 55 66 00 80";
    for (case, damaged, bad_bytes) in [
        ("a bad byte", "49 00 ff 43 08 01", 1),
        ("payload that reads as an end", "49 00 ff 01 43 08 01", 1),
        ("payload that reads as a PC", &format!("49 00 ff 01 {PC} 01"), 1),
        ("no end", &format!("{PC} 49 00 43 0e 00 00"), 0),
    ] {
        let buffer = bytes(&format!("{damaged} {PC} 49 01 01"));
        let mut records = Records::new(&buffer);
        let found: Vec<_> = records.by_ref().map(|it| (it.operation, it.source)).collect();
        assert_eq!(found, [(Some(Operation::Store(Access::GeneralRegisters)), None)], "{case}");
        assert_eq!(records.damage, Damage { bytes: bad_bytes, records: 1 }, "{case}");
    }
}

#[test]
fn a_record_that_the_buffer_cuts_off_is_counted() {
    let buffer = bytes("49 00 b0 11 22");
    let mut records = Records::new(&buffer);
    assert_eq!(records.next(), None);
    assert_eq!(records.damage, Damage { bytes: 3, records: 1 });
}

fn level(midr: u64, source: Option<u64>, events: u64) -> &'static str {
    let record = Record { source, events: Events::from_bits_retain(events), ..Record::default() };
    Level::of_load(&record, SourceTable::of(Midr(midr))).name()
}

#[test]
fn the_tables_hold_what_the_matches_give() {
    for (class, payload) in (0..4).flat_map(|class| (0..=255).map(move |it| (class, it))) {
        assert_eq!(
            Operation::table(class)[usize::from(payload)],
            Some(Operation::decode(class, payload))
        );
    }
}

const NEOVERSE_N1: u64 = 0x413f_d0c1;
const NEOVERSE_N3: u64 = 0x410f_d8e0;

#[test]
fn a_source_means_what_the_cpus_own_table_says() {
    let levels = |midr, sources: &[u64]| {
        sources.iter().map(|&source| level(midr, Some(source), 0)).collect::<Vec<_>>().join(" ")
    };
    let (neoverse_v2, ampere_one, hip12) = (0x410f_d4f0, 0xc00f_ac40, 0x480f_d060);
    assert_eq!(
        levels(neoverse_v2, &[0, 8, 9, 10, 11, 12, 13, 14]),
        "l1 l2 peer peer llc peer remote dram"
    );
    assert_eq!(levels(ampere_one, &[0, 3, 5, 7, 8, 9]), "peer llc remote dram l1 l2");
    assert_eq!(
        levels(hip12, &[0, 3, 5, 7, 8, 9, 13, 17, 18]),
        "peer llc peer remote dram remote io l2 l1"
    );
    assert_eq!(levels(NEOVERSE_N3, &[0, 8, 14]), "unknown unknown unknown");
}

#[test]
fn without_a_source_the_bits_prove_what_they_can() {
    let (l1, l1_miss, llc, llc_miss) = (1 << 2, 3 << 2, 1 << 8, 3 << 8);
    for (events, expected) in [
        (l1, "l1"),
        (l1_miss, "beyond-l1"),
        (l1_miss | 1 << 19, "l2"),
        (l1_miss | 3 << 19, "beyond-l1"),
        (l1_miss | llc, "llc"),
        (l1_miss | llc_miss, "beyond-l1"),
        (l1_miss | llc | 1 << 23, "peer"),
        (l1_miss | llc_miss | 1 << 10, "remote"),
        (1 << 1, "unknown"),
    ] {
        assert_eq!(level(NEOVERSE_N1, None, events), expected, "no packet, {events:#x}");
        assert_eq!(level(NEOVERSE_N1, Some(5), events), expected, "unlisted code, {events:#x}");
        assert_eq!(level(NEOVERSE_N3, Some(0), events), expected, "no table, {events:#x}");
    }
}

proptest! {
    #[test]
    fn packets_tile_any_buffer(buffer in prop::collection::vec(any::<u8>(), 0..200)) {
        let lengths: Vec<_> = Packets::new(&buffer).map(|(_, bytes)| bytes.len()).collect();
        prop_assert!(!lengths.contains(&0));
        prop_assert_eq!(lengths.iter().sum::<usize>(), buffer.len());
    }
}

/// Well-formed packets of every kind, padding, an alignment packet and a bad byte.
const HEADERS: [&str; 26] = [
    "b0", "b1", "b2", "b3", "b4", "b5", "20 b0", "21 b0", "98", "99", "9a", "9c", "20 98", "42",
    "52", "72", "43", "53", "48", "49", "4a", "64", "66", "00", "21 00", "ff",
];

/// Repeats each of `shapes` at random, with payloads of its own each time.
fn stream(shapes: &[(Vec<&str>, &str)], seed: u64) -> Vec<u8> {
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..100 {
        let (headers, end) = &shapes[random.usize(..shapes.len())];
        for header in headers.iter().chain([end]).map(|header| bytes(header)) {
            let has_payload = !matches!(header[..], [0x00 | 0x01 | 0xff] | [_, 0x00]);
            let size = if has_payload { packet::payload_size(&header) } else { 0 };
            buffer.extend(header.into_iter().chain((0..size).map(|_| random.u8(..))));
        }
    }
    buffer
}

proptest! {
    #[test]
    fn learnt_layouts_give_what_packets_do(
        shapes in prop::collection::vec(
            (
                prop::collection::vec(prop::sample::select(&HEADERS[..]), 0..14),
                prop::sample::select(&["01", "71"][..]),
            ),
            1..24,
        ),
        seed: u64,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        cut: prop::sample::Index,
    ) {
        let mut buffer = stream(&shapes, seed);
        for (at, byte) in damage {
            *at.get_mut(&mut buffer) = byte;
        }
        let mut decoder = Decoder::default();
        let pieces: [_; 2] = buffer.split_at(cut.index(buffer.len())).into();
        for piece in pieces {
            let (mut plain, mut records) = (Records::new(piece), Vec::new());
            let damage = decoder.decode(piece, |record| records.push(*record));
            prop_assert_eq!(records, plain.by_ref().collect::<Vec<_>>());
            prop_assert_eq!(damage, plain.damage);
        }
    }
}

proptest! {
    #[test]
    fn a_boundary_is_found_from_anywhere(seed: u64, start in 0..200usize, is_padded: bool) {
        let headers = ["b0", "49", "52", "99", "98", "b2", "00"];
        let buffer = stream(&[(headers[..6 + usize::from(is_padded)].to_vec(), "71")], seed);
        let length = buffer.len() / 100;
        let found = boundary(&buffer[start..]).map(|at| (start + at) % length);
        prop_assert_eq!(found, Some(0));
    }
}
