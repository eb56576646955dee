//! Answers `/metrics` and `/healthz` on a thread of its own, so that no client can delay the
//! enforcement of the overhead budget, and no slow set-up can delay a scrape.

use std::{
    cell::RefCell,
    collections::VecDeque,
    convert::Infallible,
    future, io,
    net::{self, SocketAddr},
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{self, JoinHandle, LocalSet},
    time,
};

use super::board::{Health, MetricsBoard, RenderedMetrics};
use crate::output::prometheus;

/// A connection beyond this many closes the oldest, so idle ones cannot keep a scrape out.
const MOST_CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(30);
const LARGEST_REQUEST: usize = 16 << 10;
/// An error such as a lack of descriptors would come again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const TEXT: &str = "text/plain; charset=utf-8";

/// A bound listening socket. Connections wait in its backlog until [`Self::open`].
pub struct Port(net::TcpListener);

impl Port {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let listener = net::TcpListener::bind(address).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    "stop the other listener, or choose another port with --listen"
                }
                io::ErrorKind::PermissionDenied => "give --listen a port from 1024 on",
                _ => "give --listen an address that this host has",
            };
            anyhow!("cannot listen on {address} ({error}); {remedy}")
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Answers for as long as the process lives. Returns the address.
    pub fn open(self, board: MetricsBoard) -> Result<SocketAddr> {
        let address = self.0.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _within = runtime.enter();
            TcpListener::from_std(self.0)?
        };
        let answer = move || LocalSet::new().block_on(&runtime, accept(listener, board));
        thread::Builder::new().name("http".to_owned()).spawn(answer)?;
        Ok(address)
    }
}

struct HttpState {
    board: MetricsBoard,
    page: RefCell<RenderedMetrics>,
}

async fn accept(listener: TcpListener, board: MetricsBoard) {
    let site = Rc::new(HttpState { board, page: RefCell::default() });
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(task::spawn_local(converse(stream, Rc::clone(&site))));
        // A request that has come is answered before a backlog of others can push it out.
        task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, site: Rc<HttpState>) {
    let service = service_fn(|request| future::ready(Ok::<_, Infallible>(site.answer(&request))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LARGEST_REQUEST)
        .serve_connection(TokioIo::new(stream), service);
    // Whatever goes wrong is the client's affair, and must not fill the log.
    let _ = time::timeout(CONNECTION_LIFE, connection).await;
}

impl HttpState {
    fn answer(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response =
                respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "this server is read-only\n");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let unwell = |words| respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, words);
        match request.uri().path().trim_end_matches('/') {
            "/metrics" => match self.board.read(&mut self.page.borrow_mut()) {
                Ok(page) => respond(StatusCode::OK, prometheus::CONTENT_TYPE, page),
                Err(error) => {
                    respond(StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error:#}\n"))
                }
            },
            // An error's own words could give away a path or a kernel address.
            "/healthz" => match self.board.health(Instant::now()) {
                Health::Well => respond(StatusCode::OK, TEXT, "ok\n"),
                Health::Failing => {
                    unwell("failing: the probes cannot be set up; the log says why\n")
                }
                Health::Stalled => unwell("stalled: no interval has ended for minutes\n"),
            },
            "" => respond(StatusCode::OK, TEXT, "spe-agent serves /metrics and /healthz\n"),
            _ => respond(StatusCode::NOT_FOUND, TEXT, "not found; ask for /metrics or /healthz\n"),
        }
    }
}

fn respond(
    status: StatusCode,
    kind: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    fn server() -> (SocketAddr, MetricsBoard) {
        let (port, board) = (Port::bind(([127, 0, 0, 1], 0).into()).unwrap(), MetricsBoard::new());
        (port.open(board.clone()).unwrap(), board)
    }

    /// What has come by the time that the server closes the connection.
    fn rest(mut stream: net::TcpStream) -> String {
        let mut answer = Vec::new();
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    }

    fn send(address: SocketAddr, text: &str) -> net::TcpStream {
        let mut stream = net::TcpStream::connect(address).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    fn ask(address: SocketAddr, line: &str) -> String {
        rest(send(address, &format!("{line} HTTP/1.1\r\nHost: localhost\r\n\r\n")))
    }

    #[test]
    fn it_only_reads_and_only_its_routes() {
        let (address, board) = server();
        for (line, status, words) in [
            ("GET /metrics?x=1", 200, "\nspe_agent_failures_total 0"),
            ("HEAD /metrics", 200, "text/plain; version=0.0.4"),
            ("GET /healthz/", 200, "\r\n\r\nok\n"),
            ("GET /", 200, "/metrics"),
            ("GET /metric", 404, "ask for /metrics"),
            ("POST /metrics", 405, "allow: GET, HEAD"),
            ("DELETE /healthz", 405, "read-only"),
            ("nonsense", 400, ""),
        ] {
            let answer = ask(address, line);
            assert!(
                answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(words),
                "{line}: {answer}"
            );
        }
        assert!(ask(address, "HEAD /metrics").ends_with("\r\n\r\n"));
        board.fail();
        assert!(ask(address, "GET /healthz").starts_with("HTTP/1.1 503"));
        assert!(ask(address, "GET /metrics").contains("\nspe_agent_failures_total 1"));
    }

    #[test]
    fn clients_that_stall_make_way_for_a_scrape() {
        let (address, board) = server();
        // More than a socket's buffers hold, so that a client which does not read blocks the write.
        let selectors = (0..40_000).map(|number| (format!("{number:0200}"), true)).collect();
        board.update(|metrics| metrics.set_selectors(&selectors));
        let stalled = ["", "GET /metr", "GET /metrics HTTP/1.1\r\n\r\n"].iter().cycle();
        let mut stalled: Vec<_> =
            stalled.take(2 * MOST_CONNECTIONS).map(|text| send(address, text)).collect();
        assert!(ask(address, "GET /metrics").contains("\nprocess_start_time_seconds "));

        // The first were closed to make room, and the last is still served.
        assert_eq!(rest(stalled.remove(0)), "");
        let mut last = stalled.pop().unwrap();
        last.write_all(b"ics HTTP/1.1\r\n\r\n").unwrap();
        assert!(rest(last).starts_with("HTTP/1.1 200"));
    }

    #[test]
    fn a_port_in_use_names_the_remedy() {
        let error = Port::bind(server().0).err().unwrap().to_string();
        assert!(error.contains("another port with --listen"), "{error}");
    }
}
