//! When one CPU ran the handlers of interrupts inside calls.

use std::{iter, ops::Range};

use crate::base::Ticks;

/// The handlers' runs, in the order of their starts. A hardirq's can lie within a softirq's.
#[derive(Default)]
pub struct HandlerRuns(Vec<Range<Ticks>>);

impl HandlerRuns {
    pub fn add(&mut self, run: Range<Ticks>) {
        self.0.insert(self.0.partition_point(|other| other.start <= run.start), run);
    }

    /// Whether a handler was running at `time`.
    pub fn hold(&self, time: Ticks) -> bool {
        let begun = &self.0[..self.0.partition_point(|run| run.start <= time)];
        begun.iter().rev().any(|run| time < run.end)
    }

    /// Splits `whole`, which is part of a window that opened at `opened`, into pieces. Each comes
    /// with whether it is an interrupt's. An interrupt in which the window itself lies is not cut out.
    pub fn split(
        &self,
        whole: Range<Ticks>,
        opened: Ticks,
    ) -> impl Iterator<Item = (Range<Ticks>, bool)> {
        let later = &self.0[self.0.partition_point(|run| run.start <= opened)..];
        let (mut runs, mut done) = (later.iter().peekable(), whole.start);
        iter::from_fn(move || {
            while runs.next_if(|run| run.end <= done).is_some() {}
            let (end, is_interrupt) = match runs.peek() {
                Some(run) if run.start <= done => (run.end, true),
                Some(run) => (run.start, false),
                None => (whole.end, false),
            };
            let piece = done..end.min(whole.end);
            done = piece.end;
            (!piece.is_empty()).then_some((piece, is_interrupt))
        })
    }

    pub fn forget_before(&mut self, time: Ticks) {
        self.0.retain(|run| run.end > time);
    }
}

#[test]
fn only_the_interrupts_that_begin_in_a_window_are_cut_out_of_it() {
    let mut interrupts = HandlerRuns::default();
    for (start, end) in [(30, 40), (20, 60), (80, 120), (0, 200)] {
        interrupts.add(Ticks(start)..Ticks(end));
    }
    let pieces = interrupts.split(Ticks(10)..Ticks(100), Ticks(10));
    let ends: Vec<_> = pieces.map(|(piece, is_interrupt)| (piece.end.0, is_interrupt)).collect();
    assert_eq!(ends, [(20, false), (60, true), (80, false), (100, true)]);
}
