//! How fast `report` is beside perf, and how its time and heap grow with the recording.

mod inputs;
mod measure;
mod tools;

use std::{fs, num::NonZeroUsize, path::Path, process::Command, thread, time::Duration};

use clap::Parser;
use inputs::Input;
use recording::captures;
use tools::{Perf, View};

const SPEED_UP: f64 = 40.0;
const SPEED_UP_OF_CHILDREN: f64 = 20.0;
/// A page may take this many times as long as the text report.
const PAGE_TO_TEXT: f64 = 3.0;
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

/// The rows of the tables.
struct Bench {
    runs: usize,
    perfs: Vec<Perf>,
    speed: Vec<Vec<String>>,
    growth: Vec<Vec<String>>,
    pages: Vec<Vec<String>>,
}

fn main() {
    let runs = Args::parse().runs.get();
    let (speed, growth, pages) = Default::default();
    let mut bench = Bench { runs, perfs: Perf::all(), speed, growth, pages };
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    if let Some(capture) = captures::read("bc-n1.perf.data") {
        bench.measure(&View::OF_SPE, |scale| inputs::bc(&capture, scale, folder.path()));
    }
    bench.measure(&View::OF_SPE, |scale| inputs::many(scale, folder.path()));
    bench.measure(&[View::Children], |scale| inputs::chains(scale, folder.path()));
    bench.print();
}

impl Bench {
    fn measure(&mut self, views: &[View], make: impl Fn(u64) -> Input) {
        let input = make(1);
        for &view in views {
            self.speed.push(self.beside_perf(view, &input));
        }
        self.pages.push(self.page_beside_text(&input));
        let larger = make(SCALE);
        for &view in views {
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
        let target = if view == View::Children { SPEED_UP_OF_CHILDREN } else { SPEED_UP };
        row.push(judged(speed_up, "×", speed_up >= target));
        row.extend([milliseconds(reading), format!("{:.1}×", ours.div_duration_f64(reading))]);
        row
    }

    fn page_beside_text(&self, input: &Input) -> Vec<String> {
        let mut commands = ["text", "html"].map(|format| {
            let mut command = tools::agent(View::Functions, input, &input.path);
            command.args(["--format", format]);
            command
        });
        let times = measure::median_times(&mut commands, self.runs);
        let ratio = times[1].div_duration_f64(times[0]);
        vec![
            input.name.clone(),
            milliseconds(times[0]),
            milliseconds(times[1]),
            judged(ratio, "×", ratio <= PAGE_TO_TEXT),
        ]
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
                "Input | View | spe-agent | {perfs} | Speed-up (target {SPEED_UP}×, or {SPEED_UP_OF_CHILDREN}× for `--children`) | `cat` | \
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
        print_table(&format!("Input | Text | Page | Ratio (limit {PAGE_TO_TEXT}×)"), &self.pages);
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
