//! Keeps a target's call windows within a budget.

use agent_common::Odds;

/// At worst, a target logs one window in 2 to the power of this many calls.
const MAX_HALVINGS: u32 = 24;

/// The odds of a window, as a power of one half, so that steady traffic needs no map updates.
#[derive(Clone, Copy, Debug, Default)]
pub struct WindowOdds {
    /// `None` until the odds have been set.
    halvings: Option<u32>,
}

impl WindowOdds {
    /// Takes the calls estimated for a stretch of time and the windows that it could afford.
    /// Returns the new odds if they change: they fall at once, and rise a step at a time.
    pub fn steer(&mut self, calls: f64, affordable: f64) -> Option<Odds> {
        let needed = ((calls / affordable).log2().ceil() as u32).min(MAX_HALVINGS);
        let halvings = needed.max(self.halvings.unwrap_or(0).saturating_sub(1));
        let changed = self.halvings.replace(halvings) != Some(halvings);
        changed.then(|| Odds::from_probability(0.5f64.powi(halvings.cast_signed())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_odds_follow_the_call_rate() {
        let mut pace = WindowOdds::default();
        let one_in = [900.0, 100_000.0, 110_000.0, 0.0, 0.0]
            .map(|calls| pace.steer(calls, 1000.0).map(|odds| 1.0 / odds.probability()));
        assert_eq!(one_in, [Some(1.0), Some(128.0), None, Some(64.0), Some(32.0)]);
    }
}
