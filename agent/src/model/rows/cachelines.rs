//! Contended cache lines as flat rows, for a live run and for a recording.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    base::{CpuSet, Thread},
    model::drill::{Contended, OffsetAccesses, Sharing, Traffic, Users},
};

/// One offset of one line, from one place in the code. Fields are only ever added, at the end.
#[derive(Default, Serialize)]
pub struct CachelineRow {
    pub cacheline: String,
    pub pid: Option<u32>,
    /// This field and the next three describe the whole cache line.
    pub sharing: Option<&'static str>,
    pub sharing_unknown: Option<&'static str>,
    pub cacheline_contended: u64,
    pub cacheline_lost_cycles: Option<u64>,
    pub offset: Option<u8>,
    pub offset_sharing: Option<&'static str>,
    pub data: String,
    pub sym: String,
    pub line: Option<String>,
    pub loads: u64,
    pub stores: u64,
    pub peer: u64,
    pub remote: u64,
    pub lost_cycles: Option<u64>,
    /// This field and the next two are lists, joined by commas.
    pub readers: String,
    pub writers: String,
    pub cpus: String,
}

/// The rows of one cache line. Names are raw: the format has yet to make them inert.
pub fn rows(line: &Contended) -> impl Iterator<Item = CachelineRow> {
    let lost = |it: Traffic| (it.timed > 0 || it.contended() == 0).then_some(it.cycles);
    line.parts.iter().map(move |OffsetAccesses { offset, label, users }| CachelineRow {
        cacheline: format!("{:#x}", line.address.0),
        pid: line.space.map(|process| process.0),
        sharing: line.users.sharing().map(Sharing::word),
        sharing_unknown: line.users.sharing().and_then(Sharing::doubt),
        cacheline_contended: line.users.traffic.contended(),
        cacheline_lost_cycles: lost(line.users.traffic),
        offset: *offset,
        offset_sharing: users.sharing().map(Sharing::word),
        data: label.data.clone(),
        sym: label.sym.clone(),
        line: label.line.clone(),
        loads: users.traffic.loads,
        stores: users.traffic.stores,
        peer: users.traffic.peer,
        remote: users.traffic.remote,
        lost_cycles: lost(users.traffic),
        readers: list(&users.readers),
        writers: list(&users.writers),
        cpus: cpus(users),
    })
}

pub fn list(threads: &BTreeSet<Thread>) -> String {
    threads.iter().map(|thread| thread.0.to_string()).collect::<Vec<_>>().join(",")
}

pub fn cpus(users: &Users) -> String {
    users.cpus.iter().copied().collect::<CpuSet>().to_string()
}
