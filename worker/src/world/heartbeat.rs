//! Tells a supervising launcher that the job is alive.
//!
//! Watchdogs notice each other's silence. Only the supervisor can notice that of a lone rank, or of
//! all ranks at once, or an `mpirun` that outlives them.

use std::env;
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

/// Holds the name of the abstract Unix socket on which the supervisor listens.
pub const SOCKET_VARIABLE: &str = "ESPALIER_SUPERVISOR";

pub(super) struct Heartbeat(UnixStream);

impl Heartbeat {
    /// Returns `None` if there is no supervisor on this host.
    pub fn connect() -> Option<Self> {
        let address = SocketAddr::from_abstract_name(env::var(SOCKET_VARIABLE).ok()?).ok()?;
        let stream = UnixStream::connect_addr(&address).ok()?;
        stream.set_nonblocking(true).ok()?;
        Some(Self(stream))
    }

    pub fn beat(&self) {
        // A supervisor that is suspended or gone needs no beat.
        let _ = (&self.0).write(&[0]);
    }
}
