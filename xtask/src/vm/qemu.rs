//! Starts QEMU and reads the guest's verdict.

use std::{
    fs,
    io::{Read, Write},
    path::Path,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};

use super::{Guest, network};
use crate::{arch::Arch, cache, debian, run::Run};

const CONSOLE_LINES_SHOWN: usize = 80;
/// QEMU's most capable CPU passes for a Neoverse V2, and signs pointers with a quick algorithm.
const SERVER: [&str; 2] =
    ["virt,virtualization=on,gic-version=3", "max,pmu=on,pauth-impdef=on,sve=off,midr=0x410fd4f0"];

pub fn boot(
    guest: &Guest,
    kernel: &Path,
    initramfs: &Path,
    timeout: Duration,
    output: &mut (dyn Write + Send),
) -> Result<u8> {
    let console = initramfs.with_file_name("console");
    let mut qemu = command(guest)?
        .arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .args(["-serial", &format!("file:{}", console.display())])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;
    let mut port = qemu.stdout.take().expect("stdout is piped");

    let hang = thread::scope(|scope| {
        let (heard, signs_of_life) = mpsc::channel();
        scope.spawn(move || relay(&mut port, output, &heard));
        let hang = watch(&signs_of_life, timeout, guest.longest_silence);
        if hang.is_some() {
            qemu.kill()?;
        }
        qemu.wait().map(|_| hang)
    })?;

    let console = String::from_utf8_lossy(&fs::read(console).unwrap_or_default()).into_owned();
    let problem = match (hang, verdict(&console)) {
        (Some(hang), _) => hang,
        _ if console.contains("Kernel panic") => "panicked".to_owned(),
        (None, None) => "gave no verdict".to_owned(),
        (None, Some(status)) => return Ok(status),
    };
    let lines: Vec<_> = console.lines().collect();
    let tail = lines[lines.len().saturating_sub(CONSOLE_LINES_SHOWN)..].join("\n");
    bail!("the guest {problem}. The end of its console:\n{tail}")
}

/// Copies the guest's output until QEMU exits, even if its reader has gone.
fn relay(port: &mut impl Read, output: &mut dyn Write, heard: &Sender<()>) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = port.read(&mut buffer) {
        let _ = output.write_all(&buffer[..length]);
        let _ = heard.send(());
    }
}

/// Waits for the output to end, or says how the guest hangs. A boot may be silent for any time.
fn watch(heard: &Receiver<()>, timeout: Duration, silence: Option<Duration>) -> Option<String> {
    let (started, mut limit) = (Instant::now(), timeout);
    loop {
        let left = timeout.saturating_sub(started.elapsed());
        match heard.recv_timeout(left.min(limit)) {
            Ok(()) if !left.is_zero() => limit = silence.unwrap_or(timeout),
            Err(RecvTimeoutError::Disconnected) => return None,
            _ if limit < left => return Some(format!("fell silent for {} s", limit.as_secs())),
            _ => return Some(format!("was still running after {} s", timeout.as_secs())),
        }
    }
}

fn verdict(console: &str) -> Option<u8> {
    console.rsplit_once("guest verdict: ")?.1.split_once('.')?.0.parse().ok()
}

fn command(guest: &Guest) -> Result<Command> {
    let [board, cpu] = if guest.server { SERVER } else { ["virt", "neoverse-n1,pmu=on"] };
    let cpu = &*guest.midr.map_or_else(|| cpu.to_owned(), |midr| format!("{cpu},midr={midr:#x}"));
    let (machine, ports): (&[&str], _) = match guest.arch {
        Arch::Arm64 => (
            &["-M", board, "-cpu", cpu, "-device", "pci-serial,chardev=output"],
            "console=ttyAMA0 output_port=/dev/ttyS0",
        ),
        Arch::Amd64 => (
            &["-cpu", "max", "-vga", "none", "-device", "isa-serial,chardev=output,index=1"],
            "console=ttyS0 output_port=/dev/ttyS1",
        ),
    };
    let mut command = emulator(guest.arch)?;
    command
        .args(machine)
        // With a thread for each CPU, one can run a stale breakpoint while another patches kernel
        // code, as opening an event does, and an amd64 guest panics.
        .args(["-accel", "tcg,thread=single", "-m", "1024", "-smp", &guest.cpus().to_string()])
        .args(network::arguments(&guest.forwards)?)
        .args(["-display", "none", "-monitor", "none", "-no-reboot"])
        .args(["-chardev", "stdio,id=output,signal=off"]);
    // The kernel hands the words that it does not know to init, as variables.
    let mut words = format!("{ports} quiet panic=-1 oops=panic");
    if guest.spe {
        // The driver refuses to start under KPTI, which KASLR turns on for Neoverse N1.
        words.push_str(" kpti=off");
    }
    if guest.exact {
        command.args(["-icount", "shift=0,sleep=off"]);
        // Interrupts are cheap in this clock, so the stand-in can honour short periods.
        words.push_str(" standin_options=floor_ns=4096");
    }
    command.args(["-append", &format!("{words} {}", guest.append)]);
    Ok(command)
}

/// The host's QEMU, or else a private copy: installing it can conflict with a newer qemu-utils.
pub fn emulator(arch: Arch) -> Result<Command> {
    let name = format!("qemu-system-{}", arch.machine());
    if Command::new(&name).arg("--version").read().is_ok() {
        return Ok(Command::new(name));
    }
    let root = cache::entry("qemu", |directory| {
        let packages = ["arm", "x86", "common", "data"].map(|part| format!("qemu-system-{part}"));
        let mut packages: Vec<_> = packages.iter().map(String::as_str).collect();
        packages.push("seabios");
        debian::unpack_for_host(&packages, directory)
    })?;
    let libraries = ["usr/lib", "lib"].map(|lib| root.join(lib).join(Arch::HOST.gnu_triplet()));
    let mut command = Command::new(root.join("usr/bin").join(name));
    command.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(root.join(firmware));
    }
    Ok(command)
}
