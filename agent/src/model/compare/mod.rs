//! Two runs side by side: what has changed beyond its margin, and whether that passes a gate.

mod change;
mod figure;
mod gate;
mod matching;
mod shares;
#[cfg(test)]
mod tests;

pub use change::{Change, ChangeVerdict};
pub use figure::{FigureKey, RunFigure, RunFigures};
pub use gate::GateRule;
pub use matching::{Comparison, FigurePair};
pub use shares::SampleShares;
