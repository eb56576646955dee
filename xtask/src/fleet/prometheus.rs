//! A private copy of Debian's Prometheus, which listens on loopback and scrapes one agent.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{arch::Arch, cache, debian, run::Run, vm::free_address};

pub struct Prometheus {
    server: Child,
    address: SocketAddr,
    bin: PathBuf,
    scratch: TempDir,
}

#[derive(Debug)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Prometheus {
    pub fn scraping(agent: SocketAddr) -> Result<Self> {
        // Installing the package would start a service on the host.
        let root = cache::entry("prometheus", |tree| {
            debian::unpack(Arch::HOST, &["prometheus/bookworm"], tree)
        })?;
        let (bin, scratch, address) = (root.join("usr/bin"), tempfile::tempdir()?, free_address()?);
        let settings = serde_json::json!({
            "scrape_configs": [{"job_name": "spe-agent", "scrape_interval": "2s", "static_configs": [{"targets": [agent]}]}]
        });
        fs::write(scratch.path().join("prometheus.yml"), settings.to_string())?;
        let server = Command::new(bin.join("prometheus"))
            .current_dir(&scratch)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"])
            .arg(format!("--web.listen-address={address}"))
            .stdin(Stdio::null())
            .spawn()?;
        Ok(Self { server, address, bin, scratch })
    }

    pub fn query(&self, expression: &str) -> Result<Vec<Sample>> {
        #[derive(serde::Deserialize)]
        struct Answer {
            metric: BTreeMap<String, String>,
            value: (f64, String),
        }
        let server = format!("http://{}", self.address);
        let json = self
            .promtool()
            .args(["query", "instant", "--format=json", &server, expression])
            .read()?;
        let sample =
            |answer: Answer| Ok(Sample { labels: answer.metric, value: answer.value.1.parse()? });
        serde_json::from_str::<Vec<Answer>>(&json)?.into_iter().map(sample).collect()
    }

    pub fn check_metrics(&self, page: &str) -> Result<()> {
        let path = self.scratch.path().join("page");
        fs::write(&path, page)?;
        let output =
            self.promtool().args(["check", "metrics"]).stdin(File::open(path)?).output()?;
        ensure!(output.status.success(), "promtool: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    fn promtool(&self) -> Command {
        Command::new(self.bin.join("promtool"))
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
