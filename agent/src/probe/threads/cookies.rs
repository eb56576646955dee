//! The cookies of uprobes that share an event: see [`Site::index`].

use std::sync::{Arc, Mutex, MutexGuard};

use agent_common::threads::Site;
use anyhow::{Context, Result};

use crate::sys::bpf::{Array, Unlinked};

#[derive(Clone)]
pub struct Cookies(Arc<Mutex<CookieTable>>);

struct CookieTable {
    map: Array<u64>,
    free_rows: Vec<u32>,
}

/// The rows of the cookie table that some events use. Dropping this frees them.
pub struct CookieRows {
    cookies: Cookies,
    taken: Vec<u32>,
}

impl Cookies {
    pub fn create(object: &mut Unlinked, rows: u32) -> Result<Self> {
        let map = object.array("SITES", rows * Site::ROW)?;
        Ok(Self(Arc::new(CookieTable { map, free_rows: (0..rows).collect() }.into())))
    }

    pub fn no_rows(&self) -> CookieRows {
        CookieRows { cookies: self.clone(), taken: Vec::new() }
    }

    fn lock(&self) -> MutexGuard<'_, CookieTable> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl CookieRows {
    /// Stores the cookies of one event's uprobes by their offsets, and gives the event's row.
    pub fn add(&mut self, uprobes: impl Iterator<Item = (u64, Site)>) -> Result<u32> {
        let mut table = self.cookies.lock();
        let row = table.free_rows.pop().context("the probes have no room for more uprobes")?;
        self.taken.push(row);
        for (offset, site) in uprobes {
            let index = Site::index(row, offset);
            table.map.set(index, site.cookie()).context("cannot steer the probes")?;
        }
        Ok(row)
    }
}

impl Drop for CookieRows {
    fn drop(&mut self) {
        self.cookies.lock().free_rows.append(&mut self.taken);
    }
}
