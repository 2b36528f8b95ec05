//! The new process's side.

use std::fs::File;
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::{iter, process};

use super::{COMMIT, Estate, Listeners, READY, VERSION, expect, receive_descriptors};
use crate::ServiceError;
use crate::merge::OpenMerges;
use crate::registry::RegistryState;
use crate::service::requests::Opening;
use crate::service::socket;

/// A service that has paused, and goes on if this is dropped.
pub(crate) struct Predecessor {
    stream: UnixStream,
    admin_socket: (UnixListener, u64),
}

/// What it has passed on.
pub(crate) struct Inheritance {
    pub(crate) registry: RegistryState,
    pub(crate) lock: File,
    pub(crate) merges: OpenMerges,
    pub(crate) listeners: Listeners,
}

impl Predecessor {
    /// Asks the service that runs on `state_dir`, if one does. Blocks.
    pub(crate) fn ask(state_dir: &Path) -> Result<Option<(Self, Inheritance)>, ServiceError> {
        let asked = match socket::connect(state_dir) {
            Err(error) if socket::is_nobody_listening(&error) => return Ok(None),
            connected => connected.and_then(Self::ask_on),
        };
        asked
            .map(Some)
            .map_err(ServiceError::io("take over from the service in", state_dir))
    }

    fn ask_on(stream: UnixStream) -> io::Result<(Self, Inheritance)> {
        socket::send(
            &stream,
            &Opening::HandOver {
                pid: process::id(),
                version: VERSION,
            },
        )?;
        let mut descriptors = receive_descriptors(&stream)?.into_iter();
        // The parser's own text may quote a secret.
        let estate: Result<Estate, String> = socket::receive(&stream, u64::MAX).map_err(|_| {
            io::Error::other("it has stopped, or is of a release that cannot hand over to this one")
        })?;
        let estate = estate.map_err(io::Error::other)?;
        if descriptors.len() != 2 + estate.addresses.len() {
            return Err(io::Error::other("some of its descriptors have not arrived"));
        }
        let [lock, admin_socket] = [(); 2].map(|()| descriptors.next().expect("they were counted"));
        let inheritance = Inheritance {
            registry: estate.registry,
            lock: lock.into(),
            merges: estate.merges,
            listeners: iter::zip(estate.addresses, descriptors.map(TcpListener::from)).collect(),
        };
        let admin_socket = (admin_socket.into(), estate.admin_socket_inode);
        Ok((
            Self {
                stream,
                admin_socket,
            },
            inheritance,
        ))
    }

    /// Makes the state this process's, and gives the operators' socket with its inode. Blocks.
    pub(crate) fn succeed(mut self) -> Result<(UnixListener, u64), ServiceError> {
        let committed =
            (self.stream.write_all(&[READY])).and_then(|()| expect(&self.stream, COMMIT));
        let action = "take over from the running service".into();
        committed.map_err(|source| ServiceError::Io { action, source })?;
        Ok(self.admin_socket)
    }
}
