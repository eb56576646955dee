//! What one event has counted of all that some tasks did, in targets or not.

pub struct Total {
    pub label: String,
    /// `None` if the event could not be counted.
    pub count: Option<f64>,
    pub is_time: bool,
    /// Whether it shared a counter, and was scaled up.
    pub is_estimate: bool,
}
