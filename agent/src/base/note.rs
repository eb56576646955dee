//! A message for the user, with a topic so that code can select it without parsing its text.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    General,
    /// Why a run has no memory levels. A page or a screen shows this in their place.
    NoMemoryLevels,
    /// Something is not counted until the run is restarted, which `serve` does by itself.
    NeedsRestart,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub topic: Topic,
    /// The message, without the remedy that the topic implies.
    pub text: String,
}

/// The error that gives a note the topic [`Topic::NeedsRestart`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NeedsRestart(pub &'static str);

impl Note {
    pub fn new(topic: Topic, text: impl fmt::Display) -> Self {
        Self { topic, text: text.to_string() }
    }

    pub fn general(text: impl fmt::Display) -> Self {
        Self::new(Topic::General, text)
    }

    /// `consequence`, followed by the error that has caused it.
    pub fn of_error(consequence: impl fmt::Display, error: &anyhow::Error) -> Self {
        let topic = if error.is::<NeedsRestart>() { Topic::NeedsRestart } else { Topic::General };
        Self::new(topic, format_args!("{consequence}: {error:#}"))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let remedy =
            if self.topic == Topic::NeedsRestart { "; start again to count it" } else { "" };
        write!(f, "{}{remedy}", self.text)
    }
}
