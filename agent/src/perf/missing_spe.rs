//! Why a host shows no SPE.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use nix::libc::O_NONBLOCK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}; {}", self.cause(), self.remedy())]
pub enum MissingSpe {
    NotArm,
    VirtualMachine,
    NotDescribed,
    NoDriver,
    Kpti,
    KeptByFirmware,
    DriverFailed,
}

impl MissingSpe {
    pub fn of_host() -> Self {
        if cfg!(target_arch = "aarch64") { Self::on_arm(Path::new("/")) } else { Self::NotArm }
    }

    fn on_arm(root: &Path) -> Self {
        // ACPI's name for the device, and the device tree's.
        let names = ["arm,spe-v1", "arm,statistical-profiling-extension"];
        let devices = fs::read_dir(root.join("sys/bus/platform/devices")).into_iter().flatten();
        let is_described =
            devices.flatten().any(|device| says(&device.path().join("modalias"), &names));
        if !is_described {
            if is_virtual_machine(root) { Self::VirtualMachine } else { Self::NotDescribed }
        } else if root.join("sys/bus/platform/drivers/arm_spe_pmu").exists() {
            let command_line = fs::read_to_string(root.join("proc/cmdline")).unwrap_or_default();
            Self::of_driver(&kernel_log(root), &command_line)
        } else {
            Self::NoDriver
        }
    }

    /// sysfs does not show the KPTI that KASLR turns on, and the log may be closed or have wrapped.
    fn of_driver(log: &str, command_line: &str) -> Self {
        let turns_kpti_off = |word| ["kpti=off", "kpti=0", "kpti=no", "kpti=n"].contains(&word);
        if log.contains("profiling buffer inaccessible") {
            Self::Kpti
        } else if log.contains("profiling buffer owned by higher exception level") {
            Self::KeptByFirmware
        } else if log.contains("arm_spe_pmu") || command_line.split_whitespace().any(turns_kpti_off)
        {
            Self::DriverFailed
        } else {
            Self::Kpti
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::NotArm => "this is no Arm CPU",
            Self::VirtualMachine => "this is a virtual machine, and hypervisors hide SPE",
            Self::NotDescribed => "the firmware describes no SPE",
            Self::NoDriver => "the SPE driver is not loaded",
            Self::Kpti => "the SPE driver did not start, most likely because of KPTI",
            Self::KeptByFirmware => "the firmware or a hypervisor keeps SPE's buffer for itself",
            Self::DriverFailed => "the SPE driver did not start",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::NotArm => "use a bare-metal host with Arm SPE, such as a Neoverse server",
            Self::VirtualMachine => "use a bare-metal host",
            Self::NotDescribed | Self::KeptByFirmware => {
                "if the CPU has SPE, turn it on in the firmware's settings, or update the firmware"
            }
            Self::NoDriver => {
                "run `modprobe arm_spe_pmu`, which on Ubuntu needs linux-modules-extra"
            }
            Self::Kpti => "see dmesg, and consider booting with kpti=off, which weakens KASLR",
            Self::DriverFailed => "see `dmesg | grep arm_spe`",
        }
    }
}

pub fn is_virtual_machine(root: &Path) -> bool {
    let says = |file, words: &[&str]| says(&root.join(file), words);
    let vendors = ["Amazon", "Google", "Microsoft", "QEMU", "VMware"];
    says("sys/class/dmi/id/sys_vendor", &vendors)
        && !says("sys/class/dmi/id/product_name", &["metal"])
        || says("sys/firmware/devicetree/base/compatible", &["dummy-virt"])
        || says("proc/cpuinfo", &[" hypervisor"])
}

fn says(file: &Path, words: &[&str]) -> bool {
    fs::read_to_string(file).is_ok_and(|text| words.iter().any(|word| text.contains(word)))
}

/// Empty if this process may not read it. Reading takes nothing from other readers.
fn kernel_log(root: &Path) -> String {
    /// A read must have room for a whole message.
    const LONGEST_MESSAGE: usize = 8192;
    let file = File::options().read(true).custom_flags(O_NONBLOCK).open(root.join("dev/kmsg"));
    let Ok(mut file) = file else { return String::new() };
    let (mut log, mut message) = (String::new(), [0; LONGEST_MESSAGE]);
    loop {
        match file.read(&mut message) {
            Ok(length @ 1..) => log += &String::from_utf8_lossy(&message[..length]),
            // Newer messages have overwritten the next one.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => return log,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{MissingSpe::*, *};

    #[test]
    fn the_cause_follows_the_evidence() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(MissingSpe::on_arm(root.path()), NotDescribed);
        let device = "sys/bus/platform/devices/spe/modalias";
        for (file, content, cause) in [
            ("sys/class/dmi/id/sys_vendor", "Amazon EC2\n", VirtualMachine),
            ("sys/class/dmi/id/product_name", "c7g.metal\n", NotDescribed),
            (device, "platform:serial8250\n", NotDescribed),
            (device, "of:NspeT(null)Carm,statistical-profiling-extension-v1\n", NoDriver),
            (device, "platform:arm,spe-v1\n", NoDriver),
            ("sys/bus/platform/drivers/arm_spe_pmu/uevent", "", Kpti),
            ("dev/kmsg", "arm_spe_pmu arm,spe-v1: failed to get IRQ\n", DriverFailed),
            ("dev/kmsg", "arm_spe_pmu arm,spe-v1: profiling buffer inaccessible. Try\n", Kpti),
            ("dev/kmsg", "profiling buffer owned by higher exception level\n", KeptByFirmware),
            ("dev/kmsg", "", Kpti),
            ("proc/cmdline", "quiet kpti=off\n", DriverFailed),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
            assert_eq!(MissingSpe::on_arm(root.path()), cause, "{file}: {content}");
        }
    }
}
