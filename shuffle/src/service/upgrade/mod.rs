//! Replacing the process of a running service, without closing its port or any of its connections.
//!
//! ```text
//! old process                               new process
//!                          <--  HandOver    has read its settings and looked at its roots
//! pauses what changes state,
//! writes the blocks it holds  --> Estate    the registry, open merges, the lock and the listeners
//!                          <--  READY       has done all that can fail, and has touched nothing
//! stops accepting             --> COMMIT    accepts, saves and answers operators
//! relays its connections   <===========>
//! ```
//!
//! **Invariant.** One process owns the state: the old one until it has sent `COMMIT`, and the new one
//! once it has received that. If anything fails before, the old one goes on as it was.
//!
//! A connection cannot move, since its ciphers' state is in the old process, and closing one that
//! Spark is about to use costs a retry. So the old process serves only the streams that were open,
//! [relays](relay) every later request, and closes a connection after it has long been idle.

mod gate;
mod give;
mod relay;
mod take;

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

pub(super) use self::gate::{Gate, Traffic};
pub(super) use self::relay::{PeerSecurity, Relay, Relays};
pub(super) use self::take::{Inheritance, Predecessor};
use crate::merge::OpenMerges;
use crate::registry::RegistryState;

/// Changes when a release cannot take over from the one before it. A field with a default needs no change.
pub(super) const VERSION: u32 = 1;

/// What the old process passes on, after the descriptors of the lock, the operators' socket and the
/// [`Listeners`].
#[derive(Serialize, Deserialize)]
struct Estate {
    registry: RegistryState,
    merges: OpenMerges,
    admin_socket_inode: u64,
    /// Of each listener.
    addresses: Vec<String>,
}

/// The shuffle port and then any extra one, each with the address that was asked for.
pub(super) type Listeners = Vec<(String, TcpListener)>;

const READY: u8 = b'R';
const COMMIT: u8 = b'C';

/// They travel with one byte of their own, which a buffered read of the rest could not swallow.
fn send_descriptors(stream: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    retry_on_intr(|| {
        sendmsg(
            stream,
            &[IoSlice::new(b"D")],
            &mut control,
            SendFlags::empty(),
        )
    })?;
    Ok(())
}

fn receive_descriptors(stream: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    retry_on_intr(|| {
        recvmsg(
            stream,
            &mut [IoSliceMut::new(&mut byte)],
            &mut control,
            RecvFlags::empty(),
        )
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    (descriptors.iter()).try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    Ok(descriptors)
}

fn expect(mut stream: &UnixStream, word: u8) -> io::Result<()> {
    let mut byte = [0];
    match stream.read_exact(&mut byte) {
        Ok(()) if byte == [word] => Ok(()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
        _ => Err(io::Error::other("the other process has given up")),
    }
}

const MAX_DESCRIPTORS: usize = 4;
