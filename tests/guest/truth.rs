//! What code really costs, found without probes, in an arm64 guest where an instruction takes 1 ns.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    os::unix::fs::FileExt,
};

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};
use vm_tests::program::Program;

use crate::{
    agent::{assert_near, load},
    workload::{Workload, system_call},
};

const RET: u32 = 0xd65f_03c0;

/// What a slow call of `slow_1_in_50`, `slow_1_in_64` or `slow_at_0` adds.
pub const SLOW_EXTRA: f64 = 2000.0;

#[track_caller]
pub fn assert_median(read: f64, truth: f64) {
    assert_near(read, truth, 5.0);
}

/// A mean also holds the interrupts that land in calls.
#[track_caller]
pub fn assert_mean(read: f64, truth: f64) {
    assert_near(read, truth, 0.01 * truth + 5.0);
}

/// How many instructions the JIT made of a program without branches, up to its return.
pub fn jitted_instructions(id: u32) -> f64 {
    let options = ProgInfoQueryOptions::default().include_jited_prog_insns(true);
    let code = ProgInfoIter::with_query_opts(options).find(|info| info.id == id).unwrap();
    let is_return = |word: &[u8]| word == RET.to_le_bytes();
    (code.jited_prog_insns.chunks(4).position(is_return).unwrap() + 1) as f64
}

/// The time of one of `count` things, from the batch that interrupts disturbed least.
pub fn undisturbed(count: u32, mut time_batch: impl FnMut(u32) -> f64) -> f64 {
    (0..20).map(|_| time_batch(count)).fold(f64::INFINITY, f64::min) / f64::from(count)
}

/// The mean instructions of any XDP program, to within one: those of `short`, and the time by which
/// it is slower.
pub fn timed_instructions(program: &Program, calls_per_batch: u32) -> f64 {
    let time_per_call = |program: &Program| {
        undisturbed(calls_per_batch, |calls| {
            f64::from(calls * program.nanoseconds_per_call(calls).unwrap())
        })
    };
    let (short, id) = load("short");
    jitted_instructions(id) + time_per_call(program) - time_per_call(&short)
}

/// The instructions of the function behind `getppid`, with its callees. The way to it and back is
/// that of a removed system call, whose function is short enough to count in the kernel's code.
pub fn getppid_instructions(timed: &mut Workload) -> f64 {
    // Each system call draws a stack offset, from a pool that is refilled after 48.
    let [getppid, removed] =
        ["get_parent", "removed_call"].map(|job| undisturbed(960, |calls| timed.time(job, calls)));
    getppid - removed + f64::from(straight_length(kernel_address(&system_call("ni_syscall"))))
}

fn kernel_address(name: &str) -> u64 {
    let symbols = BufReader::new(File::open("/proc/kallsyms").unwrap());
    let ending = format!(" {name}");
    let line = symbols.lines().map(Result::unwrap).find(|line| line.ends_with(&ending)).unwrap();
    u64::from_str_radix(&line[..16], 16).unwrap()
}

/// The instructions that a kernel function and its callees run. They must have no choice of path.
fn straight_length(mut address: u64) -> u32 {
    let mut length = 0;
    loop {
        let word = kernel_instruction(address);
        let destination = address.wrapping_add_signed(i64::from((word << 6).cast_signed() >> 4));
        length += 1;
        address += 4;
        match word >> 24 {
            _ if word == RET => return length,
            // `b`, and then `bl`.
            0x14..=0x17 => address = destination,
            0x94..=0x97 => length += straight_length(destination),
            0x34..=0x37 | 0xb4..=0xb7 | 0x54 | 0xd6 | 0xd7 => panic!("{word:x} is a branch"),
            _ => {}
        }
    }
}

fn kernel_instruction(address: u64) -> u32 {
    const SEGMENT_HEADER_BYTES: u64 = 56;
    let core = File::open("/proc/kcore").unwrap();
    let read = |offset| {
        let mut bytes = [0; 8];
        core.read_exact_at(&mut bytes, offset).unwrap();
        u64::from_le_bytes(bytes)
    };
    // The offsets are those of ELF's `e_phoff` and `e_phnum`, and `p_offset`, `p_vaddr` and `p_filesz`.
    let mut headers = (0..read(56) & 0xffff).map(|index| read(32) + index * SEGMENT_HEADER_BYTES);
    let offset = headers.find_map(|header| {
        let within = address.checked_sub(read(header + 16))?;
        (within < read(header + 32)).then(|| read(header + 8) + within)
    });
    read(offset.unwrap()) as u32
}
