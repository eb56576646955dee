//! `perf record -a` on a busy server, simulated. It notes where each record belongs.

mod software;
mod tasks;

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    rc::Rc,
};

use fastrand::Rng;
pub use software::Software;
use tasks::{Thread, Waiting};

use crate::{AuxFlags, Clock, Metadata, Operation, Record, Recording, Ring, Sideband, Stamp, Task};

const CLOCK: Clock = Clock::TYPICAL;
const START: u64 = 5_000_000_000_000;
/// No record comes this soon after a switch, so that rounding cannot change its thread.
const SWITCH_TIME: u64 = 1000;
/// A turn on a CPU lasts a millisecond on average, and has 50 records.
const LONGEST_TURN: f64 = 3e6;
const MEAN_RECORD_GAP: u64 = 20_000;
const TURNS_PER_FORK: u32 = 100;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub records: u64,
    pub cpus: u32,
    pub services: u32,
    /// Scales the number of symbols.
    pub functions: usize,
    /// How full an AUX ring is when it wakes perf.
    pub watermark: usize,
    pub context_packets: bool,
}

pub struct Server {
    pub recording: Recording,
    pub software: Software,
    /// Records by command, file and function.
    pub by_function: BTreeMap<[String; 3], u64>,
    /// Records by the value of `--sort mem`.
    pub by_mem: BTreeMap<&'static str, u64>,
}

struct Cpu {
    now: u64,
    thread: Thread,
    sideband: Vec<(Stamp, Owned)>,
    aux: Vec<u8>,
    aux_position: u64,
}

/// A record that waits in a data ring.
enum Owned {
    Exec(Rc<str>),
    Other(Sideband<'static>),
}

struct Simulation {
    plan: Plan,
    random: Rng,
    software: Software,
    recording: Recording,
    cpus: Vec<Cpu>,
    waiting: Waiting,
    last_id: u32,
    records_left: u64,
    by_function: HashMap<(Rc<str>, usize, usize), u64>,
    by_mem: BTreeMap<&'static str, u64>,
}

impl Plan {
    pub fn simulate(self) -> Server {
        let mut random = Rng::with_seed(1);
        let cpu = |_| Cpu {
            now: START,
            thread: Thread::idle(),
            sideband: Vec::new(),
            aux: Vec::new(),
            aux_position: 0,
        };
        let mut simulation = Simulation {
            plan: self,
            software: Software::new(self.functions, &mut random),
            random,
            recording: Recording::of_spe(self.cpus, Some(CLOCK), Metadata::V1),
            cpus: (0..self.cpus).map(cpu).collect(),
            waiting: Waiting::default(),
            last_id: 1000,
            records_left: self.records,
            by_function: HashMap::new(),
            by_mem: BTreeMap::new(),
        };
        simulation.boot();
        while simulation.records_left > 0 {
            simulation.turn();
        }
        simulation.finish()
    }
}

impl Simulation {
    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn boot(&mut self) {
        self.recording.synthesize(Task::NONE, &Sideband::Mmap(self.software.kernel_mapping()));
        let mut threads = Vec::new();
        for _ in 0..self.plan.services {
            let leader =
                Thread::start(Task::process(self.new_id()), &self.software, &mut self.random);
            self.recording.synthesize(leader.task, &Sideband::Name(leader.name.as_bytes()));
            for mapping in leader.mappings(&self.software) {
                self.recording.synthesize(leader.task, &mapping);
            }
            for _ in 0..self.random.u8(..8) {
                let (child, name) =
                    (leader.task.thread(self.new_id()), format!("{}-io", leader.name));
                self.recording.synthesize(leader.task, &Sideband::Fork { child });
                self.recording.synthesize(child, &Sideband::Name(name.as_bytes()));
                threads.push(Thread { task: child, name: name.into(), ..leader.clone() });
            }
            threads.push(leader);
        }
        self.random.shuffle(&mut threads);
        for thread in threads {
            self.waiting.add(thread);
        }
    }

    /// The CPU that is furthest behind runs another thread.
    fn turn(&mut self) {
        let cpu = (0..self.cpus.len()).min_by_key(|&cpu| self.cpus[cpu].now).unwrap();
        if self.cpus[cpu].aux.len() >= self.plan.watermark {
            self.round(|other| other == cpu);
        }
        self.switch(cpu);
        let thread = self.cpus[cpu].thread.clone();
        if thread.is_due_to_exec() {
            let program = Thread::start(thread.task, &self.software, &mut self.random);
            self.log(cpu, Owned::Exec(program.name.clone()));
            for mapping in program.mappings(&self.software) {
                self.log(cpu, Owned::Other(mapping));
            }
            self.cpus[cpu].thread = Thread { turns_left: thread.turns_left, ..program };
        } else if thread.task != Task::IDLE && self.random.u32(..TURNS_PER_FORK) == 0 {
            let child = Task::process(self.new_id());
            self.log(cpu, Owned::Other(Sideband::Fork { child }));
            self.waiting.add(thread.fork(child));
        }
        self.run(cpu);
    }

    fn switch(&mut self, cpu: usize) {
        let (next, mut previous) =
            (self.waiting.take(&mut self.random), self.cpus[cpu].thread.clone());
        previous.turns_left = previous.turns_left.map(|turns| turns - 1);
        if previous.turns_left == Some(0) {
            self.log(cpu, Owned::Other(Sideband::Exit));
        } else {
            self.waiting.add(previous.clone());
        }
        self.log(cpu, Owned::Other(Sideband::SwitchOut { next: Some(next.task) }));
        self.cpus[cpu].thread = next;
        self.log(cpu, Owned::Other(Sideband::SwitchIn { previous: Some(previous.task) }));
    }

    fn log(&mut self, index: usize, record: Owned) {
        let cpu = &mut self.cpus[index];
        cpu.sideband.push((cpu.thread.task.at(cpu.now).on(index as u32), record));
        cpu.now += 1;
    }

    fn run(&mut self, cpu: usize) {
        let (Cpu { now, thread, aux, .. }, random) = (&mut self.cpus[cpu], &mut self.random);
        let end = *now + SWITCH_TIME + (LONGEST_TURN * random.f64().powi(2)) as u64;
        *now += SWITCH_TIME;
        while *now < end && self.records_left > 0 {
            let (image, function, pc) = self.software.draw(&thread.space, random);
            let mut record =
                Record::draw(pc, Operation::draw(random), random).at_tick(CLOCK.ticks(*now));
            record.thread = self.plan.context_packets.then_some(thread.task.tid);
            aux.extend(record.encode());
            *self.by_function.entry((thread.name.clone(), image, function)).or_default() += 1;
            *self.by_mem.entry(record.operation.mem()).or_default() += 1;
            self.records_left -= 1;
            *now += random.u64(MEAN_RECORD_GAP / 2..MEAN_RECORD_GAP * 3 / 2);
        }
    }

    /// perf drains every data ring, but an AUX ring shows nothing until it has filled or stopped.
    fn round(&mut self, has_aux: impl Fn(usize) -> bool) {
        for (index, cpu) in self.cpus.iter_mut().enumerate() {
            for (stamp, record) in cpu.sideband.drain(..) {
                match record {
                    Owned::Exec(name) => {
                        self.recording.push(stamp, &Sideband::Exec(name.as_bytes()));
                    }
                    Owned::Other(record) => self.recording.push(stamp, &record),
                }
            }
            if has_aux(index) && !cpu.aux.is_empty() {
                let stream = cpu.aux_position..cpu.aux_position + cpu.aux.len() as u64;
                cpu.aux_position = stream.end;
                let stamp = cpu.thread.task.at(cpu.now).on(index as u32);
                self.recording.push(stamp, &Sideband::Aux { stream, flags: AuxFlags::empty() });
                self.recording.payload(Ring::Cpu(stamp.cpu), mem::take(&mut cpu.aux));
            }
        }
        self.recording.end_round();
    }

    fn finish(mut self) -> Server {
        self.round(|_| true);
        let Self { mut recording, software, by_function, by_mem, .. } = self;
        recording.build_ids =
            software.images.iter().map(|image| (image.path.clone(), image.build_id)).collect();
        let named = |((command, image, function), count): ((Rc<str>, usize, usize), u64)| {
            let image = &software.images[image];
            let names = [&*command, image.file_name(), &image.functions[function].name];
            (names.map(str::to_owned), count)
        };
        let by_function = by_function.into_iter().map(named).collect();
        Server { recording, software, by_function, by_mem }
    }
}
