//! CPU numbering. The guest has four possible CPUs, of which three are online.

use std::fs;

use crate::{
    agent::{Results, assert_contains, load, on_cpu, shell, stat_during, succeed},
    userfault::Trap,
};

const CPUS: &str = "/sys/devices/system/cpu";

pub fn plug(cpu: u32, is_online: bool) {
    fs::write(format!("{CPUS}/cpu{cpu}/online"), u8::from(is_online).to_string()).unwrap();
}

/// Takes a CPU offline until it is dropped.
pub struct Unplugged(u32);

impl Unplugged {
    pub fn new(cpu: u32) -> Self {
        plug(cpu, false);
        Self(cpu)
    }
}

impl Drop for Unplugged {
    fn drop(&mut self) {
        plug(self.0, true);
    }
}

/// Makes 1,000 calls on CPU 0, 2,000 on CPU 1 and so on.
fn count_on(cpus: &[usize], flags: &str) -> (Results, u32) {
    let (program, id) = load("caller");
    let results = stat_during(&format!("-b {id} -e cpu-clock,cs {flags}"), |_| {
        for &cpu in cpus {
            on_cpu(cpu, || program.run(1000 * (cpu as u32 + 1)).unwrap());
        }
    });
    assert!(results.rows(id, "lost-calls", "total").all(|row| row.count == Some(0.0)));
    assert!(results.rows(id, "cpu-clock", "total").all(|row| row.raw_count > Some(0)));
    (results, id)
}

fn calls_by_cpu((results, id): (Results, u32)) -> Vec<(u32, u64)> {
    results
        .rows(id, "calls", "total")
        .map(|row| (row.cpu.unwrap(), row.raw_count.unwrap()))
        .collect()
}

#[test]
fn more_cpus_are_possible_than_online() {
    let list = |name| fs::read_to_string(format!("{CPUS}/{name}")).unwrap();
    assert_eq!([list("possible"), list("online")], ["0-3\n", "0-2\n"]);
    assert_eq!(calls_by_cpu(count_on(&[0, 1, 2], "-A")), [(0, 1000), (1, 2000), (2, 3000)]);

    let (results, id) = count_on(&[0, 1, 2], "-C 0,2");
    assert_eq!(results.count(id, "calls"), 4000);
}

const DEVICES: &str = "/sys/bus/event_source/devices";

/// Two core PMUs, both of which are really the kernel's software PMU.
fn mount_hybrid_cores() {
    succeed(&format!(
        "mount -t tmpfs made {DEVICES} && cd {DEVICES} && mkdir -p big/events little/events && \
         echo 0 >big/cpus && echo 1-2 >little/cpus && echo 1 | tee big/type little/type && \
         echo config=0 | tee big/events/time big/events/big_only little/events/time"
    ));
}

#[test]
fn a_sleeping_call_reads_only_the_events_of_its_kind_of_core() {
    mount_hybrid_cores();
    let (program, id) = load("sleeper");
    let results = stat_during(&format!("-b {id} -e big_only,time,duration_time"), |_| {
        succeed(&format!("umount {DEVICES}"));
        let mut trap = Trap::new();
        let address = trap.address;
        std::thread::scope(|scope| {
            scope.spawn(|| on_cpu(2, || program.read_byte_at(address).unwrap()));
            trap.wait_for_reader();
            drop(trap);
        });
    });
    let raw = |event| results.total(id, event).raw_count.unwrap();
    assert_eq!((results.calls(id), raw("big_only"), raw("big/time/")), ((1, 0), 0, 0));
    assert!(raw("little/time/") > 0 && raw("duration_time") > 0);
}

#[test]
fn each_kind_of_core_counts_and_calibrates_its_own_events() {
    mount_hybrid_cores();
    let (program, id) = load("caller");
    let results = stat_during(&format!("-v -b {id} -e big_only,time"), |_| {
        succeed(&format!("umount {DEVICES}"));
        on_cpu(2, || program.run(3000).unwrap());
    });
    assert_eq!((results.count(id, "calls"), results.count(id, "lost-calls")), (3000, 0));
    assert!(results.total(id, "little/time/").raw_count > Some(0));
    assert_eq!((results.count(id, "big/time/"), results.count(id, "big_only")), (0, 0));
    assert_contains(&results.notes, "CPUs 0: probes take");
    assert_contains(&results.notes, "CPUs 1-2: probes take");
}

#[test]
fn a_middle_cpu_is_offline() {
    let _hole = Unplugged::new(1);
    assert_eq!(calls_by_cpu(count_on(&[0, 2], "-a -A")), [(0, 1000), (2, 3000)]);

    let refusal = shell("spe-agent stat -b 1 -C 0-1");
    assert_contains(&String::from_utf8_lossy(&refusal.stderr), "not online (1); choose among 0,2");
}
