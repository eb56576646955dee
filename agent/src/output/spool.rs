//! Writes on a thread of its own, so that a reader that stalls cannot hold up a live run, which has
//! a budget to keep, rings to drain and signals to answer.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// A handle to the writer thread, which does its writes in order.
#[derive(Clone)]
pub struct Spool(mpsc::Sender<Job>);

/// The bytes that one user of a spool has yet to see written.
#[derive(Clone, Default)]
pub struct UnwrittenBytes(Arc<AtomicUsize>);

impl Spool {
    pub fn start() -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::Builder::new().spawn(|| queue.into_iter().for_each(|job| job()))?;
        Ok(Self(jobs))
    }

    pub fn push(
        &self,
        text: Vec<u8>,
        backlog: &UnwrittenBytes,
        write: impl FnOnce(&[u8]) + Send + 'static,
    ) {
        let UnwrittenBytes(bytes) = backlog.clone();
        bytes.fetch_add(text.len(), Ordering::Relaxed);
        self.run(move || {
            write(&text);
            bytes.fetch_sub(text.len(), Ordering::Relaxed);
        });
    }

    /// Waits for all that has been pushed.
    pub async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        self.run(|| _ = done.send(()));
        _ = is_done.await;
    }

    fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).expect("the thread outlives its senders");
    }
}

impl UnwrittenBytes {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Whether to stop queueing. Until then a write is always taken, however long it is.
    pub fn is_full(&self) -> bool {
        self.bytes() >= 1 << 20
    }
}
