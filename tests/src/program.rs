//! Loads and runs the programs of tests/bpf.

#![expect(unsafe_code, reason = "libbpf-rs runs a program only through the object that loaded it")]

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result, ensure};
use libbpf_rs::{
    MapCore, MapFlags, Object, ObjectBuilder, OpenProgramMut, ProgramMut, ProgramType, libbpf_sys,
};

#[cfg(target_arch = "aarch64")]
const OBJECT: &[u8] = include_bytes!("../bpf/objects/aarch64/workloads.o");
#[cfg(target_arch = "x86_64")]
const OBJECT: &[u8] = include_bytes!("../bpf/objects/x86_64/workloads.o");

/// One program of the workloads' object, with the object's maps.
pub struct Loaded {
    object: Object,
    name: String,
}

impl Loaded {
    pub fn new(name: &str) -> Result<Self> {
        Self::with(name, |_| Ok(()))
    }

    /// The program `name`, made ready to attach to `function` in `target`.
    pub fn aimed_at(name: &str, target: &Program, function: &str) -> Result<Self> {
        Self::with(name, |program| {
            program.set_attach_target(target.as_fd().as_raw_fd(), Some(function.to_owned()))
        })
    }

    fn with(
        name: &str,
        prepare: impl FnOnce(&mut OpenProgramMut<'_>) -> libbpf_rs::Result<()>,
    ) -> Result<Self> {
        let mut object = ObjectBuilder::default().open_memory(OBJECT)?;
        for mut program in object.progs_mut() {
            program.set_autoload(program.name() == name);
        }
        let wanted = object.progs_mut().find(|program| program.name() == name);
        prepare(&mut wanted.with_context(|| format!("no workload is named {name}"))?)?;
        Ok(Self { object: object.load()?, name: name.to_owned() })
    }

    pub fn inner(&self) -> ProgramMut<'_> {
        self.object.progs_mut().find(|program| program.name() == &*self.name).expect("was loaded")
    }

    pub fn program(&self) -> Result<Program> {
        Ok(Program(self.inner().as_fd().try_clone_to_owned()?))
    }

    /// Makes `dispatcher` tail-call `next`.
    pub fn jump_to(&self, next: &Program) -> Result<()> {
        let jumps = self.object.maps().find(|map| map.name() == "JUMPS").context("no JUMPS map")?;
        Ok(jumps.update(&[0; 4], &next.0.as_raw_fd().to_ne_bytes(), MapFlags::ANY)?)
    }
}

pub struct Program(OwnedFd);

impl Program {
    pub fn load(name: &str) -> Result<Self> {
        Loaded::new(name)?.program()
    }

    pub fn from_id(id: u32) -> Result<Self> {
        Ok(Self(libbpf_rs::Program::fd_from_id(id)?))
    }

    /// An XDP program of `length` instructions that has no BTF.
    pub fn without_btf(length: usize) -> Result<Self> {
        Self::straight(length, libbpf_sys::bpf_prog_load_opts::default())
    }

    /// The same with BTF in which its context is only declared, as `struct xdp_md;` does in C.
    pub fn with_declared_context(length: usize) -> Result<Self> {
        // SAFETY: the types live until they are freed, and the names are C strings.
        let (types, type_id) = unsafe {
            let types = libbpf_sys::btf__new_empty();
            let int = libbpf_sys::btf__add_int(types, c"int".as_ptr(), 4, 1);
            let context = libbpf_sys::btf__add_fwd(types, c"xdp_md".as_ptr(), 0);
            let pointer = libbpf_sys::btf__add_ptr(types, context);
            let prototype = libbpf_sys::btf__add_func_proto(types, int);
            libbpf_sys::btf__add_func_param(types, c"context".as_ptr(), pointer);
            let function = libbpf_sys::btf__add_func(types, c"bare".as_ptr(), 1, prototype);
            ensure!(libbpf_sys::btf__load_into_kernel(types) == 0, io::Error::last_os_error());
            (types, function as u32)
        };
        let function = libbpf_sys::bpf_func_info { insn_off: 0, type_id };
        let options = libbpf_sys::bpf_prog_load_opts {
            // SAFETY: the types are alive.
            prog_btf_fd: unsafe { libbpf_sys::btf__fd(types) } as u32,
            func_info: (&raw const function).cast(),
            func_info_cnt: 1,
            func_info_rec_size: size_of_val(&function) as u32,
            ..Default::default()
        };
        let program = Self::straight(length, options);
        // SAFETY: nothing uses the types after this.
        unsafe { libbpf_sys::btf__free(types) };
        program
    }

    fn straight(length: usize, mut options: libbpf_sys::bpf_prog_load_opts) -> Result<Self> {
        let instruction = |code, imm| libbpf_sys::bpf_insn { code, imm, ..Default::default() };
        let (set_r0, exit) = (0xb7, 0x95);
        let mut code = vec![instruction(set_r0, 2); length - 1];
        code.push(instruction(exit, 0));
        options.sz = size_of_val(&options) as u64;
        // SAFETY: the strings, the code and what the options point at outlive the call.
        let fd = unsafe {
            libbpf_sys::bpf_prog_load(
                ProgramType::Xdp as u32,
                c"bare".as_ptr(),
                c"GPL".as_ptr(),
                code.as_ptr(),
                length as u64,
                &raw mut options,
            )
        };
        ensure!(fd >= 0, io::Error::last_os_error());
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn id(&self) -> Result<u32> {
        Ok(libbpf_rs::Program::id_from_fd(self.as_fd())?)
    }

    /// Calls an XDP or tc program exactly `calls` times on this CPU. For XDP, it may then sleep.
    pub fn run(&self, calls: u32) -> Result<()> {
        self.nanoseconds_per_call(calls).map(drop)
    }

    /// Like `run`, and returns the kernel's timing of its loop, rounded down.
    pub fn nanoseconds_per_call(&self, calls: u32) -> Result<u32> {
        let packet = [0u8; 64];
        self.test_run(libbpf_sys::bpf_test_run_opts {
            data_in: packet.as_ptr().cast(),
            data_size_in: packet.len() as u32,
            repeat: calls as i32,
            ..Default::default()
        })
    }

    /// Calls `sleeper` once.
    pub fn read_byte_at(&self, mut address: u64) -> Result<()> {
        self.test_run(libbpf_sys::bpf_test_run_opts {
            ctx_in: (&raw mut address).cast(),
            ctx_size_in: size_of::<u64>() as u32,
            ..Default::default()
        })
        .map(drop)
    }

    fn test_run(&self, mut options: libbpf_sys::bpf_test_run_opts) -> Result<u32> {
        options.sz = size_of_val(&options) as u64;
        // SAFETY: both callers keep the buffers in `options` alive until this returns.
        let error =
            unsafe { libbpf_sys::bpf_prog_test_run_opts(self.0.as_raw_fd(), &raw mut options) };
        ensure!(error == 0, io::Error::from_raw_os_error(-error));
        Ok(options.duration)
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
