//! `spe-agent serve`, as a scraper sees it.

mod exact;
mod settings;
mod targets;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use nix::sys::signal::Signal;

use crate::running::Running;

const ADDRESS: &str = "127.0.0.1:9753";
const CONFIG: &str = "/tmp/serve.toml";
/// Emulation makes probes so dear that a budget would detach them, and `calls` would be an estimate.
const EXACT_CALLS: &str = "-I 200 --max-overhead 100";

pub struct Server {
    pub agent: Running,
    last: RefCell<Scrape>,
}

/// Each series as it is written, with its value.
#[derive(Clone, Debug, Default)]
pub struct Scrape(BTreeMap<String, f64>);

impl Server {
    pub fn start(arguments: &str) -> Self {
        Self::run(&format!("exec spe-agent serve {arguments}"))
    }

    /// The line must `exec` the agent.
    pub fn run(line: &str) -> Self {
        let agent = Running::spawn_line(line);
        agent.wait_for_note(&format!("serving http://{ADDRESS}/metrics"));
        Self { agent, last: RefCell::default() }
    }

    fn with_file(settings: &str) -> Self {
        fs::write(CONFIG, settings).unwrap();
        Self::start(&format!("--config {CONFIG} {EXACT_CALLS}"))
    }

    #[track_caller]
    fn reload(&self, settings: &str, answer: &str) {
        let earlier = self.agent.notes().len();
        fs::write(CONFIG, settings).unwrap();
        self.agent.signal(Signal::SIGHUP);
        self.agent.wait_for(answer, || self.agent.notes()[earlier..].contains(answer));
    }

    /// Also checks that no counter has fallen or gone since the last.
    pub fn scrape(&self) -> Scrape {
        let answer = get("/metrics");
        let lines =
            answer.split_once("\r\n\r\n").unwrap().1.lines().filter(|line| !line.starts_with('#'));
        let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
        let now = Scrape(
            pairs.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect(),
        );
        for (series, before) in &self.last.replace(now.clone()).0 {
            let is_counter = series.contains("_total") || series.contains("_call_events_");
            assert!(
                !is_counter || now.0.get(series) >= Some(before),
                "{series} fell from {before}: {now:#?}"
            );
        }
        now
    }

    #[track_caller]
    pub fn wait_for(&self, metric: &str, labels: &str, value: f64) {
        let what = format!("{metric}{{{labels}}} to be {value}");
        self.agent.wait_for(&what, || self.scrape().get(metric, labels) == Some(value));
    }

    /// The metrics once they have all that has happened so far.
    #[track_caller]
    pub fn settled(&self) -> Scrape {
        for _ in 0..2 {
            let time = || self.scrape().get("capacity_seconds_total", "");
            let before = time();
            self.agent.wait_for("an interval", || time() > before);
        }
        self.scrape()
    }

    #[track_caller]
    pub fn assert_calls(&self, target: &str, calls: u32) {
        let scrape = self.settled();
        let counted = scrape.get("calls_total", &format!("target={target}"));
        assert_eq!(counted, Some(calls.into()), "{scrape:#?}\n{}", self.agent.notes());
    }

    #[track_caller]
    pub fn stop(self) -> String {
        self.agent.signal(Signal::SIGTERM);
        let (status, stdout, log) = self.agent.wait();
        assert_eq!((status, &*stdout), (Some(0), ""), "{log}");
        log
    }
}

impl Scrape {
    /// The one series that has all of `labels`, which are written like `a=1,b=2`.
    #[track_caller]
    pub fn get(&self, metric: &str, labels: &str) -> Option<f64> {
        let is_wanted = |series: &str| {
            let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            series.split('{').next().unwrap().strip_prefix("spe_agent_") == Some(metric)
                && pairs.all(|(name, value)| series.contains(&format!("{name}=\"{value}\"")))
        };
        let found: Vec<_> = self.0.iter().filter(|(series, _)| is_wanted(series)).collect();
        assert!(found.len() < 2, "{found:?}");
        found.first().map(|&(_, &value)| value)
    }
}

fn get(path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(ADDRESS).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[track_caller]
fn assert_health(status: u16) {
    let answer = get("/healthz");
    assert!(answer.starts_with(&format!("HTTP/1.0 {status}")), "{answer}");
}
