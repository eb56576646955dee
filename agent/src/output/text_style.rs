//! How text for people is indented, and how it writes numbers.

use thousands::Separable;

use crate::model::Estimate;

/// The width of the time column and the gap after it.
pub const INDENT: &str = "           ";

/// Enough decimals that a rare event does not look like none.
pub fn small_number(value: f64) -> String {
    let decimals =
        if value > 0.0 && value < 1.0 { (1.0 - value.log10().floor()) as usize } else { 1 };
    let text = format!("{value:.decimals$}");
    if value >= 1000.0 { format!("{value:.0}").separate_with_commas() } else { text }
}

/// Formats `value`, with decimals only if it has any.
pub fn number(value: f64) -> String {
    if value.fract() == 0.0 {
        format!("{value:.0}").separate_with_commas()
    } else {
        small_number(value)
    }
}

/// Formats a share, without rounding a small one to 0% or a large one to 100%.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 {
        "<0.1%".to_owned()
    } else if (0.9995..1.0 - 1e-9).contains(&share) {
        ">99.9%".to_owned()
    } else {
        format!("{:.1}%", 100.0 * share)
    }
}

/// Such as `1,200 +-8%`.
pub fn estimate(Estimate { value, error }: Estimate) -> String {
    format!("{} +-{:.0}%", small_number(value), (100.0 * error / value).ceil())
}
