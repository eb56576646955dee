use super::*;
use crate::model::drill::Ranking;

const LINE: u64 = 0x1000;
const KERNEL: u64 = 0xffff_8000_0000_0000;

/// By a thread that has a CPU to itself.
fn access(thread: u32, address: u64, kind: Kind) -> SampledAccess<()> {
    SampledAccess {
        space: Some(Process(1)),
        address: Address(address),
        kind,
        is_atomic: false,
        latency: Some(100),
        stall: 90,
        thread: Some(Thread(thread)),
        cpu: Some(Cpu(thread)),
        site: (),
    }
}

fn steal(thread: u32, address: u64) -> SampledAccess<()> {
    access(thread, address, Kind::load(Level::Peer))
}

fn store(thread: u32, address: u64) -> SampledAccess<()> {
    access(thread, address, Kind::STORE)
}

fn of(accesses: impl IntoIterator<Item = SampledAccess<()>>) -> Contention<()> {
    let mut contention = Contention::default();
    accesses.into_iter().for_each(|access| contention.add(access));
    contention
}

fn ranked(contention: &Contention<()>, ranking: Ranking) -> Vec<Contended> {
    contention.ranked(ranking, |_, _, ()| AccessLabel::default())
}

#[track_caller]
fn assert_verdict(accesses: &[SampledAccess<()>], expected: Sharing) {
    let lines = ranked(&of(accesses.iter().copied()), Ranking::Latency);
    assert_eq!(lines.iter().map(|it| it.users.sharing()).collect::<Vec<_>>(), [Some(expected)]);
}

#[test]
fn the_verdict_follows_where_others_write() {
    assert_verdict(&[store(1, LINE), steal(2, LINE)], Sharing::True);
    assert_verdict(&[store(1, LINE), steal(2, LINE + 8)], Sharing::False);
    assert_verdict(&[store(1, LINE + 4), steal(2, LINE + 8)], Sharing::False);
    assert_verdict(&[store(1, LINE + 1), steal(2, LINE + 2)], Sharing::False);
    assert_verdict(&[store(1, LINE), steal(2, LINE + 4)], Sharing::MayOverlap);
    assert_verdict(&[store(1, LINE), store(2, LINE + 4), steal(2, LINE + 4)], Sharing::False);
    assert_verdict(&[steal(1, LINE), steal(2, LINE + 8)], Sharing::NoWriter);
    assert_verdict(&[store(1, LINE + 64), steal(2, LINE + 63)], Sharing::NoWriter);
}

#[test]
fn most_loads_decide() {
    let accesses = [store(1, LINE), steal(2, LINE), steal(3, LINE + 8), steal(3, LINE + 8)];
    assert_verdict(&accesses, Sharing::False);
    assert_verdict(&accesses[..3], Sharing::True);
}

#[test]
fn an_atomic_writes() {
    let atomic = |thread, address| SampledAccess { is_atomic: true, ..steal(thread, address) };
    assert_verdict(&[atomic(1, LINE), atomic(2, LINE)], Sharing::True);
    assert_verdict(&[atomic(1, LINE), atomic(2, LINE + 8)], Sharing::False);
}

#[test]
fn a_thread_that_moves_shares_nothing_with_itself() {
    let moved = |address| SampledAccess { cpu: Some(Cpu(9)), ..steal(1, address) };
    assert_verdict(&[store(1, LINE), moved(LINE)], Sharing::NoWriter);
    // The idle task has one id on all CPUs.
    assert_verdict(&[store(1, KERNEL), moved(KERNEL)], Sharing::True);
}

#[test]
fn processes_share_only_the_kernel() {
    let other = |address| SampledAccess { space: Some(Process(2)), ..steal(2, address) };
    assert_verdict(&[store(1, LINE), other(LINE)], Sharing::NoWriter);
    assert_verdict(&[store(1, KERNEL), other(KERNEL)], Sharing::True);
}

#[test]
fn merged_lines_rank_by_latency_or_by_samples() {
    let slow = SampledAccess { latency: Some(900), ..steal(1, 2 * LINE) };
    let mut contention = of([steal(1, LINE), slow, access(1, 3 * LINE, Kind::load(Level::Dram))]);
    contention += of([steal(2, LINE + 8), access(1, LINE, Kind::BRANCH)]);
    let order = |by| ranked(&contention, by).iter().map(|it| it.address.0).collect::<Vec<_>>();
    assert_eq!(order(Ranking::Latency), [2 * LINE, LINE]);
    // The slow load has only waited longer for its address.
    assert_eq!(order(Ranking::Stall), [LINE, 2 * LINE]);
    assert_eq!(order(Ranking::Samples), [LINE, 2 * LINE]);
    let total = Traffic {
        loads: 4,
        stores: 0,
        peer: 3,
        remote: 0,
        timed: 3,
        cycles: 1100,
        stall: 270,
        unplaced: 0,
    };
    assert_eq!(contention.total(), total);
}

#[test]
fn remote_loads_of_a_line_that_nobody_writes_come_last() {
    let remote =
        |line| SampledAccess { latency: Some(900), ..access(1, line, Kind::load(Level::Remote)) };
    let contention = of([remote(LINE), steal(1, 2 * LINE), remote(3 * LINE), store(2, 3 * LINE)]);
    let order = ranked(&contention, Ranking::Latency).into_iter().map(|it| it.address.0 / LINE);
    assert_eq!(order.collect::<Vec<_>>(), [3, 2, 1]);
}

#[test]
fn a_flood_of_quiet_lines_is_dropped_before_a_contended_one() {
    let flood = (0..2 * MOST_TOUCHES as u64).map(|nth| store(3, 2 * LINE + nth * LINE_BYTES));
    let contention = of([store(1, LINE), steal(2, LINE + 8)].into_iter().chain(flood));
    assert!(contention.touches.len() < MOST_TOUCHES);
    let (kept, dropped) = (contention.touches.len() as u64, contention.dropped());
    assert_eq!((kept + dropped.stores, dropped.loads), (2 * MOST_TOUCHES as u64 + 2, 0));
    assert_eq!(ranked(&contention, Ranking::Latency)[0].users.sharing(), Some(Sharing::False));
}

#[test]
fn equal_lines_stay_equal_when_their_detail_overflows() {
    const EACH: u32 = MOST_TOUCHES as u32 / 2;
    let lines = |thread| (1..=10).map(move |line| steal(thread, line * LINE));
    let lines = ranked(&of((0..EACH).flat_map(lines)), Ranking::Latency);
    assert_eq!(lines.len(), 10);
    for line in lines {
        let in_parts: u64 = line.parts.iter().map(|part| part.users.traffic.peer).sum();
        let Traffic { peer, cycles, .. } = line.users.traffic;
        assert_eq!([peer, in_parts, cycles / 100], [u64::from(EACH); 3]);
        assert!(line.users.readers.len() > 1000 && line.parts.last().unwrap().offset.is_none());
    }
}
