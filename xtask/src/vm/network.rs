//! Ports of a guest that the host can reach on its loopback address. The guest reaches nothing.

use std::{
    fmt::Write,
    net::{Ipv4Addr, SocketAddr, TcpListener},
};

use anyhow::Result;

#[derive(Clone, Copy)]
pub struct Forward {
    pub host: SocketAddr,
    guest: u16,
}

impl Forward {
    pub fn to(guest: u16) -> Result<Self> {
        Ok(Self { host: free_address()?, guest })
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// QEMU's arguments.
pub fn arguments(forwards: &[Forward]) -> Result<Vec<String>> {
    if forwards.is_empty() {
        return Ok(["-nic", "none"].map(String::from).into());
    }
    let mut network = "user,id=net,restrict=on,ipv6=off".to_owned();
    for Forward { host, guest } in forwards {
        write!(network, ",hostfwd=tcp:{host}-:{guest}")?;
    }
    Ok(["-netdev", &network, "-device", "e1000,netdev=net,romfile="].map(String::from).into())
}
