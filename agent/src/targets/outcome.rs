//! How the outcome of resolving one value reaches the caller.

use anyhow::Result;

/// The error for a name that matches nothing yet, but may once something is loaded or installed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Absent(pub String);

/// A callback that gets the result of resolving each value, and ends the search by returning an
/// error. The value comes with its flag, and without any kernel address.
pub type Judge<'a> = &'a mut dyn FnMut(String, Result<()>) -> Result<()>;
