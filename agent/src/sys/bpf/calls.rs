//! The commands of `bpf` for which aya and libbpf-rs have no safe form that takes all we need.

#![expect(unsafe_code, reason = "system calls")]

use std::{
    ffi::{CStr, CString, c_int},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
    time::Duration,
};

use aya_obj::Function;
use libbpf_rs::libbpf_sys::{self as sys, bpf_attach_type};
use nix::errno::Errno;

use crate::base::Cpu;

/// The kernel keeps the end of a longer log, which is where the verdict is.
const LOG_BYTES: usize = 1 << 20;

/// What kind of program to load. The kernel binds a tracing program to its target at load.
#[derive(Clone, Copy)]
pub enum ProgramKind<'a> {
    Breakpoint,
    UprobeSet,
    Tracepoint,
    Filter,
    Fentry(Traced<'a>),
    Fexit(Traced<'a>),
}

/// A function to trace, by its type id in the BTF of `program`, of `module`, or else of vmlinux.
#[derive(Clone, Copy)]
pub struct Traced<'a> {
    pub type_id: u32,
    pub program: Option<BorrowedFd<'a>>,
    pub module: Option<BorrowedFd<'a>>,
}

impl ProgramKind<'_> {
    fn attach_type(self) -> bpf_attach_type {
        match self {
            Self::Breakpoint | Self::Tracepoint | Self::Filter => 0,
            Self::UprobeSet => sys::BPF_TRACE_UPROBE_MULTI,
            Self::Fentry(_) => sys::BPF_TRACE_FENTRY,
            Self::Fexit(_) => sys::BPF_TRACE_FEXIT,
        }
    }
}

pub fn load_btf(bytes: &[u8]) -> Result<OwnedFd, Errno> {
    // SAFETY: the bytes have this length, and options may be null.
    owned(unsafe { sys::bpf_btf_load(bytes.as_ptr().cast(), bytes.len() as _, ptr::null_mut()) })
}

/// If the verifier refuses the program and `log` is given, its reasons go there.
pub fn load_program(
    function: &Function,
    license: &CStr,
    btf: BorrowedFd<'_>,
    purpose: ProgramKind<'_>,
    log: Option<&mut String>,
) -> Result<OwnedFd, Errno> {
    let (functions, lines) =
        (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
    let mut buffer = vec![0u8; if log.is_some() { LOG_BYTES } else { 0 }];
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>() as _,
        expected_attach_type: purpose.attach_type(),
        prog_btf_fd: btf.as_raw_fd() as u32,
        func_info: functions.as_ptr().cast(),
        func_info_cnt: function.func_info.len() as u32,
        func_info_rec_size: function.func_info_rec_size as u32,
        line_info: lines.as_ptr().cast(),
        line_info_cnt: function.line_info.len() as u32,
        line_info_rec_size: function.line_info_rec_size as u32,
        log_buf: if log.is_some() { buffer.as_mut_ptr().cast() } else { ptr::null_mut() },
        log_size: buffer.len() as u32,
        ..Default::default()
    };
    let kind = match purpose {
        ProgramKind::Breakpoint | ProgramKind::UprobeSet => sys::BPF_PROG_TYPE_KPROBE,
        ProgramKind::Tracepoint => sys::BPF_PROG_TYPE_RAW_TRACEPOINT,
        ProgramKind::Filter => sys::BPF_PROG_TYPE_SOCKET_FILTER,
        ProgramKind::Fentry(traced) | ProgramKind::Fexit(traced) => {
            let number = |fd: Option<BorrowedFd<'_>>| fd.map_or(0, |fd| fd.as_raw_fd() as u32);
            options.attach_btf_id = traced.type_id;
            options.attach_prog_fd = number(traced.program);
            options.attach_btf_obj_fd = number(traced.module);
            sys::BPF_PROG_TYPE_TRACING
        }
    };
    let name = CString::new(&*function.name).map_err(|_| Errno::EINVAL)?;
    let code = &function.instructions;
    // SAFETY: both crates' `bpf_insn` is the kernel's, and each buffer has its stated length.
    let result = owned(unsafe {
        let (name, license) = (name.as_ptr(), license.as_ptr());
        let (code, length) = (code.as_ptr().cast(), code.len() as _);
        sys::bpf_prog_load(kind, name, license, code, length, &raw mut options)
    });
    if let Some(log) = log.filter(|_| result.is_err()) {
        *log = CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into();
    }
    result
}

/// Attaches a tracing program to the target that it was loaded for.
pub fn link_traced(
    program: BorrowedFd<'_>,
    purpose: ProgramKind<'_>,
    cookie: u64,
) -> Result<OwnedFd, Errno> {
    let mut options = link_options();
    options.__bindgen_anon_1.tracing.cookie = cookie;
    link(program, 0, purpose.attach_type(), &options)
}

pub fn link_breakpoint(
    program: BorrowedFd<'_>,
    event: BorrowedFd<'_>,
    cookie: u64,
) -> Result<OwnedFd, Errno> {
    let mut options = link_options();
    options.__bindgen_anon_1.perf_event.bpf_cookie = cookie;
    link(program, event.as_raw_fd(), sys::BPF_PERF_EVENT, &options)
}

/// Uprobes in one file, for one process or with `pid` 0 for all.
pub struct UprobeSet<'a> {
    pub path: &'a CStr,
    pub offsets: &'a [u64],
    /// For each uprobe, the offset of a USDT semaphore that the kernel is to raise, or 0.
    pub semaphores: &'a [u64],
    pub cookies: &'a [u64],
    pub pid: u32,
    pub is_return: bool,
}

impl UprobeSet<'_> {
    pub fn link(&self, program: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
        let mut options = link_options();
        options.__bindgen_anon_1.uprobe_multi.flags =
            if self.is_return { sys::BPF_F_UPROBE_MULTI_RETURN } else { 0 };
        options.__bindgen_anon_1.uprobe_multi.cnt =
            self.offsets.len().min(self.cookies.len()).min(self.semaphores.len()) as u32;
        options.__bindgen_anon_1.uprobe_multi.ref_ctr_offsets = self.semaphores.as_ptr();
        options.__bindgen_anon_1.uprobe_multi.path = self.path.as_ptr();
        options.__bindgen_anon_1.uprobe_multi.offsets = self.offsets.as_ptr();
        options.__bindgen_anon_1.uprobe_multi.cookies = self.cookies.as_ptr();
        options.__bindgen_anon_1.uprobe_multi.pid = self.pid;
        link(program, 0, sys::BPF_TRACE_UPROBE_MULTI, &options)
    }
}

pub fn link_tracepoint(program: BorrowedFd<'_>, name: &CStr) -> Result<OwnedFd, Errno> {
    // SAFETY: the name is a string, and the descriptor is open.
    owned(unsafe { sys::bpf_raw_tracepoint_open(name.as_ptr(), program.as_raw_fd()) })
}

/// Runs a program with `BPF_PROG_TEST_RUN`. Only a tracepoint program takes `arguments`.
pub fn test_run(program: BorrowedFd<'_>, arguments: &[u64]) -> Result<(), Errno> {
    test_result(program, arguments).map(drop)
}

/// Like [`test_run`], but returns the program's return value.
pub fn test_result(program: BorrowedFd<'_>, arguments: &[u64]) -> Result<u32, Errno> {
    test(program, arguments, None)
}

/// Runs a program in an interrupt on `cpu`, unless that is the caller's own.
pub fn test_run_on(program: BorrowedFd<'_>, cpu: Cpu) -> Result<(), Errno> {
    test(program, &[], Some(cpu)).map(drop)
}

fn test(program: BorrowedFd<'_>, arguments: &[u64], cpu: Option<Cpu>) -> Result<u32, Errno> {
    let mut options = sys::bpf_test_run_opts {
        sz: size_of::<sys::bpf_test_run_opts>() as _,
        ctx_in: if arguments.is_empty() { ptr::null() } else { arguments.as_ptr().cast() },
        ctx_size_in: size_of_val(arguments) as u32,
        flags: cpu.map_or(0, |_| sys::BPF_F_TEST_RUN_ON_CPU),
        cpu: cpu.map_or(0, |cpu| cpu.0),
        ..Default::default()
    };
    // SAFETY: the one buffer has its stated length.
    checked(unsafe { sys::bpf_prog_test_run_opts(program.as_raw_fd(), &raw mut options) })?;
    Ok(options.retval)
}

/// Has the kernel run a socket filter, and returns the mean time of a run.
pub fn test_filter(program: BorrowedFd<'_>, runs: u32) -> Result<Duration, Errno> {
    let packet = [0u8; 64];
    let mut options = sys::bpf_test_run_opts {
        sz: size_of::<sys::bpf_test_run_opts>() as _,
        data_in: packet.as_ptr().cast(),
        data_size_in: packet.len() as u32,
        repeat: runs.cast_signed(),
        ..Default::default()
    };
    // SAFETY: the one buffer has its stated length.
    checked(unsafe { sys::bpf_prog_test_run_opts(program.as_raw_fd(), &raw mut options) })?;
    Ok(Duration::from_nanos(options.duration.into()))
}

/// Enables BPF run-time statistics for as long as the returned descriptor is open.
pub fn hold_statistics_on() -> Result<OwnedFd, Errno> {
    // SAFETY: the argument is no pointer.
    owned(unsafe { sys::bpf_enable_stats(sys::BPF_STATS_RUN_TIME) })
}

/// The ids after `id` that `next`, one of libbpf's `get_next_id` functions, finds. They ascend.
pub fn ids_after(
    mut id: u32,
    next: unsafe extern "C" fn(u32, *mut u32) -> c_int,
) -> Result<Vec<u32>, Errno> {
    let mut ids = Vec::new();
    loop {
        // SAFETY: `id` is writable.
        match checked(unsafe { next(id, &raw mut id) }) {
            Ok(_) => ids.push(id),
            Err(Errno::ENOENT) => return Ok(ids),
            Err(errno) => return Err(errno),
        }
    }
}

fn link_options() -> sys::bpf_link_create_opts {
    let mut options = sys::bpf_link_create_opts::default();
    options.sz = size_of_val(&options) as _;
    options
}

fn link(
    program: BorrowedFd<'_>,
    target: c_int,
    kind: bpf_attach_type,
    options: &sys::bpf_link_create_opts,
) -> Result<OwnedFd, Errno> {
    // SAFETY: only the kernel reads the buffers that the options name, and it checks addresses.
    owned(unsafe { sys::bpf_link_create(program.as_raw_fd(), target, kind, options) })
}

pub fn checked(result: c_int) -> Result<c_int, Errno> {
    if result < 0 { Err(Errno::from_raw(-result)) } else { Ok(result) }
}

pub fn owned(result: c_int) -> Result<OwnedFd, Errno> {
    // SAFETY: each caller passes the result of a call that makes a descriptor.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
