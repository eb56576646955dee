//! Tests what `deploy` holds: the unit under a guest's systemd, scraped by Debian's Prometheus
//! through a port on loopback, and the dashboard's queries against what that has stored.

mod dashboard;
mod prometheus;

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    thread::{self, ScopedJoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use prometheus::Prometheus;

use crate::{
    arch::Arch,
    cross::Programs,
    vm::{Extra, Forward, Guest, Kernel},
    workspace,
};

pub const NAME: &str = "arm64 fleet";
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_mins(10);
/// As `guest.sh` makes them.
const CALLS: [(&str, f64); 3] =
    [("caller", 50_000.0), ("work", 1000.0), ("__arm64_sys_getpgid", 1000.0)];

pub fn run(programs: &Programs) -> Result<()> {
    let (metrics, meetings) = (Forward::to(9753)?, Forward::to(9754)?);
    let guest = Guest {
        spe: true,
        extras: vec![Extra::Workloads, Extra::Systemd],
        forwards: vec![metrics, meetings],
        timeout: PATIENCE.as_secs(),
        ..Guest::new(Arch::Arm64, Kernel::DEFAULT)
    };
    let (unit, started) = (workspace().join("deploy/spe-agent.service"), Instant::now());
    let mut output = Vec::new();
    let (status, checked) = thread::scope(|scope| {
        let running =
            scope.spawn(|| guest.run(programs, &[unit], include_str!("guest.sh"), &mut output));
        let partner = Partner { address: meetings.host, running };
        let checked = scrape(&partner, metrics.host);
        // After a failure too, the guest is led to its end.
        let _ = partner.meet("stopping");
        (partner.running.join().expect("the guest's thread does not panic"), checked)
    });
    println!(
        "=== {NAME} ({} s, emulated)\n{}",
        started.elapsed().as_secs(),
        String::from_utf8_lossy(&output)
    );
    ensure!(status? == 0, "the service failed in its guest");
    println!("{} queries of the dashboard gave what was planted", checked?);
    Ok(())
}

/// Gives the number of queries that it checked.
fn scrape(partner: &Partner, agent: SocketAddr) -> Result<usize> {
    partner.meet("ready")?;
    let prometheus = Prometheus::scraping(agent)?;
    let holds = |query: &str| {
        wait_for(query, || Ok(prometheus.query(query).is_ok_and(|it| !it.is_empty())))
    };
    holds("spe_agent_calls_total == 0")?;
    let first_scrape = Instant::now();
    partner.meet("finished")?;
    holds("spe_agent_config_last_reload_successful == 0")?;
    let time =
        prometheus.query("spe_agent_capacity_seconds_total")?.first().context("no capacity")?.value;
    holds(&format!("spe_agent_capacity_seconds_total > {time}"))?;

    for (target, calls) in CALLS {
        let counted = prometheus.query(&format!("spe_agent_calls_total{{target=\"{target}\"}}"))?;
        ensure!(
            matches!(&counted[..], [it] if it.value.total_cmp(&calls).is_eq()),
            "{target} has {counted:?}, not {calls} calls"
        );
    }
    let resets = prometheus
        .query("resets(spe_agent_events_total[1h]) > 0 or resets(spe_agent_loads_total[1h]) > 0")?;
    ensure!(resets.is_empty(), "counters fell: {resets:?}");
    let answer = exchange(agent, "GET /metrics HTTP/1.0\r\n\r\n")?;
    prometheus.check_metrics(answer.split_once("\r\n\r\n").context("no page")?.1)?;
    ensure!(
        prometheus.check_metrics("# TYPE a counter\na 1\n").is_err(),
        "promtool passes anything"
    );
    dashboard::check(&prometheus, first_scrape.elapsed())
}

/// The guest's script, which waits for the host at some points.
struct Partner<'a> {
    address: SocketAddr,
    running: ScopedJoinHandle<'a, Result<u8>>,
}

impl Partner<'_> {
    /// Lets it run on until it has passed this point.
    fn meet(&self, point: &str) -> Result<()> {
        wait_for(point, || {
            ensure!(!self.running.is_finished(), "the guest ended before it was {point}");
            Ok(exchange(self.address, "").is_ok_and(|answer| answer.trim() == point))
        })
    }
}

fn exchange(address: SocketAddr, request: &str) -> Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(Duration::from_mins(1)))?;
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

fn wait_for(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !is_done()? {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(500));
    }
    Ok(())
}
