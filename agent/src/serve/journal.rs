//! A server's log. It tells what has changed, and not what each new session would say again.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    time::{Duration, Instant},
};

use crate::{
    base::Note,
    output::{self, Format, Notes},
};

const MOST_REMEMBERED: usize = 1024;
const REPEAT_AFTER: Duration = Duration::from_hours(1);

pub struct Journal {
    /// Notes are held here until [`Self::flush`].
    pub notes: Notes,
    told: VecDeque<(Note, Instant)>,
    problems: BTreeMap<String, Option<String>>,
    state: String,
}

pub fn say(message: impl Display) {
    output::log(&format!("spe-agent: {}\n", output::inert::line(&message.to_string())));
}

impl Journal {
    pub fn new(verbose: bool) -> Self {
        let (told, problems, state) = Default::default();
        Self { notes: Notes::new(&Format::Text, verbose), told, problems, state }
    }

    pub fn flush(&mut self) {
        self.told.retain(|(_, time)| time.elapsed() < REPEAT_AFTER);
        for note in self.notes.take_held() {
            if self.told.iter().all(|(told, _)| *told != note) {
                // Leave out the advice to start again: a server does that when its targets change.
                say(format_args!("note: {}", note.text));
                self.told.truncate(MOST_REMEMBERED);
                self.told.push_front((note, Instant::now()));
            }
        }
    }

    pub fn tell_problems(&mut self, problems: &BTreeMap<String, Option<String>>) {
        for (value, problem) in
            problems.iter().filter(|(value, new)| self.problems.get(*value) != Some(new))
        {
            if let Some(problem) = problem {
                say(format_args!("waiting for {value}: {problem}"));
            }
        }
        self.problems.clone_from(problems);
    }

    /// Logs what is being counted, or why nothing is, if that has changed.
    pub fn tell_state(&mut self, state: String) {
        if state != self.state {
            say(&state);
            self.state = state;
        }
    }
}
