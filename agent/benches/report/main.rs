//! How fast `report` is beside perf, and how its time and heap grow with the recording.

mod inputs;
mod measure;
mod tools;

use std::{fs, num::NonZeroUsize, path::Path, process::Command, thread, time::Duration};

use clap::Parser;
use inputs::Input;
use recording::captures;
use tools::{Perf, View};

const SPEED_UP: f64 = 20.0;
const SCALE: u64 = 10;
const GROWTH: f64 = 11.0;
const HEAP_MIB: f64 = 64.0;

#[derive(Parser)]
struct Args {
    /// How often to time each command
    #[arg(long, default_value = "7")]
    runs: NonZeroUsize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// The rows of the two tables.
struct Bench {
    runs: usize,
    perfs: Vec<Perf>,
    speed: Vec<Vec<String>>,
    growth: Vec<Vec<String>>,
}

fn main() {
    let runs = Args::parse().runs.get();
    let mut bench = Bench { runs, perfs: Perf::all(), speed: Vec::new(), growth: Vec::new() };
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    if let Some(capture) = captures::read("bc-n1.perf.data") {
        bench.measure(|scale| inputs::bc(&capture, scale, folder.path()));
    }
    bench.measure(|scale| inputs::many(scale, folder.path()));
    bench.print();
}

impl Bench {
    fn measure(&mut self, make: impl Fn(u64) -> Input) {
        let input = make(1);
        for view in View::ALL {
            self.speed.push(self.beside_perf(view, &input));
        }
        let larger = make(SCALE);
        for view in View::ALL {
            self.growth.push(self.at_scale(view, &input, &larger));
        }
        fs::remove_file(larger.path).unwrap();
    }

    fn beside_perf(&self, view: View, input: &Input) -> Vec<String> {
        tools::check_agent(view, input);
        self.perfs.iter().for_each(|perf| perf.check(view, input));

        let mut cat = Command::new("cat");
        cat.arg(&input.path);
        let mut commands = vec![tools::agent(view, input, &input.path), cat];
        commands.extend(self.perfs.iter().map(|perf| perf.command(view, input)));
        let times = measure::median_times(&mut commands, self.runs);
        let (ours, reading, perfs) = (times[0], times[1], &times[2..]);
        let speed_up = perfs.iter().min().unwrap().div_duration_f64(ours);

        let mut row = vec![input.name.clone(), view.title().into(), milliseconds(ours)];
        row.extend(perfs.iter().copied().map(milliseconds));
        row.push(judged(speed_up, "×", speed_up >= SPEED_UP));
        row.extend([milliseconds(reading), format!("{:.1}×", ours.div_duration_f64(reading))]);
        row
    }

    fn at_scale(&self, view: View, input: &Input, larger: &Input) -> Vec<String> {
        tools::check_agent(view, larger);
        let mut commands = [input, larger].map(|input| tools::agent(view, input, &input.path));
        let times = measure::median_times(&mut commands, self.runs);
        let growth = times[1].div_duration_f64(times[0]);
        let heap = |path, piped| {
            let bytes = measure::peak_heap(tools::agent(view, larger, path), piped);
            let mib = bytes as f64 / f64::from(1 << 20);
            judged(mib, " MiB", mib < HEAP_MIB)
        };
        vec![
            input.name.clone(),
            view.title().into(),
            milliseconds(times[1]),
            judged(growth, "×", growth <= GROWTH),
            heap(&larger.path, None),
            heap(Path::new("-"), Some(&larger.path)),
        ]
    }

    fn print(&self) {
        let cores = thread::available_parallelism().unwrap();
        println!("`report` on {cores} cores, in medians of {} wall times:\n", self.runs);
        let perfs: Vec<_> = self.perfs.iter().map(|perf| perf.name.as_str()).collect();
        let perfs = perfs.join(" | ");
        print_table(
            &format!(
                "Input | View | spe-agent | {perfs} | Speed-up (target {SPEED_UP}×) | `cat` | \
                 Against `cat`"
            ),
            &self.speed,
        );
        print_table(
            &format!(
                "Input at {SCALE} times the size | View | spe-agent | Growth (limit {GROWTH}×) | \
                 Heap (limit {HEAP_MIB} MiB) | Heap from a pipe"
            ),
            &self.growth,
        );
    }
}

fn print_table(head: &str, rows: &[Vec<String>]) {
    println!("| {head} |\n|{}", "---|".repeat(rows[0].len()));
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
    println!();
}

fn milliseconds(time: Duration) -> String {
    format!("{:.0} ms", time.as_secs_f64() * 1e3)
}

fn judged(figure: f64, unit: &str, meets_target: bool) -> String {
    format!("{figure:.1}{unit}{}", if meets_target { "" } else { " (missed)" })
}
