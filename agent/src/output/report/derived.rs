//! Rows that are made from a table's, in the form that CSV and JSON both print.

use serde_json::Value as Json;

pub struct DerivedRows {
    pub titles: Vec<&'static str>,
    pub rows: Vec<Vec<Json>>,
}
