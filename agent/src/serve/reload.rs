//! The socket through which `serve --reload` asks a server to reload, and learns the result.
//!
//! A signal could bring no answer. The socket has an abstract name, so it needs no directory.

use std::{
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr, UnixStream},
    },
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::socket::{getsockopt, sockopt::PeerCredentials},
    unistd::geteuid,
};
use tokio::net::UnixListener;

use crate::base::Process;

const SUCCESS: &str = "reloaded";

fn address(server: Process) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("spe-agent/{}/reload", server.0))
}

pub struct ReloadRequests(UnixListener);

/// Someone who waits for the result of a reload.
pub struct Requester(UnixStream);

impl ReloadRequests {
    pub fn listen() -> io::Result<Self> {
        let listener = net::UnixListener::bind_addr(&address(Process(std::process::id()))?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    /// Waits for a request from root or from the server's own user. Cancel-safe.
    pub async fn next(&self) -> Requester {
        loop {
            match self
                .0
                .accept()
                .await
                .and_then(|(stream, _)| Ok((stream.peer_cred()?, stream.into_std()?)))
            {
                Ok((peer, stream)) if [0, geteuid().as_raw()].contains(&peer.uid()) => {
                    return Requester(stream);
                }
                Ok((_, stream)) => {
                    Requester(stream).tell("only root and the server's user may ask");
                }
                // An error such as a lack of descriptors would come again at once.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }
}

impl Requester {
    pub fn answer(self, result: &Result<()>) {
        self.tell(&result.as_ref().map_or_else(|error| format!("{error:#}"), |()| SUCCESS.into()));
    }

    fn tell(mut self, answer: &str) {
        // The stream never blocks, and a requester that has gone needs no answer.
        _ = self.0.write_all(answer.as_bytes());
    }
}

/// Makes the server of this process id reload, and waits until it has.
pub fn request(server: Process) -> Result<()> {
    let no_server = || {
        format!(
            "process {} is no `spe-agent serve` that takes requests; check the id, or restart it",
            server.0
        )
    };
    let mut stream = UnixStream::connect_addr(&address(server)?).with_context(no_server)?;
    ensure!(getsockopt(&stream, PeerCredentials)?.pid() == server.0.cast_signed(), no_server());
    let mut answer = String::new();
    stream.read_to_string(&mut answer).context("the server has ended")?;
    ensure!(!answer.is_empty(), "the server has ended; see its log");
    ensure!(answer == SUCCESS, answer);
    Ok(())
}

#[tokio::test]
async fn a_requester_waits_for_the_result_and_gets_the_reason_for_a_failure() {
    let (requests, own) = (ReloadRequests::listen().unwrap(), Process(std::process::id()));
    for result in [Ok(()), Err(anyhow::anyhow!("no such key"))] {
        let requester = std::thread::spawn(move || request(own).map_err(|error| error.to_string()));
        let waiting = requests.next().await;
        assert!(!requester.is_finished());
        waiting.answer(&result);
        assert_eq!(requester.join().unwrap(), result.map_err(|error| error.to_string()));
    }
    assert!(request(Process(u32::MAX)).unwrap_err().to_string().contains("check the id"));
}
