//! The old process's side. It runs on a thread of the operators' socket, and blocks.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use tracing::warn;

use super::gate::Pause;
use super::{COMMIT, Estate, READY, Traffic, VERSION, expect, send_descriptors};
use crate::service::running::Running;
use crate::service::socket;

impl Running {
    /// Answers the process `pid`, which asks to take over.
    pub(crate) fn hand_over(&self, stream: &UnixStream, pid: u32, version: u32) -> io::Result<()> {
        let (start, gate) = (Instant::now(), &self.keeper.requests.gate);
        let pause = match version {
            VERSION => gate.pause().ok_or("another upgrade is under way"),
            _ => Err("it is of a release that cannot hand over to this one"),
        };
        let pause = match pause {
            Ok(pause) => pause,
            Err(reason) => return refuse(stream, reason),
        };
        let outcome = match self.gather(&pause) {
            Ok((estate, descriptors)) => transfer(stream, estate, &descriptors),
            Err(reason) => refuse(stream, &reason).and(Err(io::Error::other(reason))),
        };
        let paused = start.elapsed();
        if let Err(error) = outcome {
            self.suspend(false);
            drop(pause);
            warn!(pid, %error, ?paused, "an upgrade has failed, so this process serves on");
            return Ok(());
        }
        self.server.stop_accepting();
        self.listeners.lock().clear();
        pause.commit(pid);
        warn!(pid, ?paused, "handed over to a new process");
        block_on(self.keeper.release());
        Ok(())
    }

    /// Brings the state to rest, and gives it with its descriptors.
    fn gather(&self, pause: &Pause<'_>) -> Result<(Estate, Vec<OwnedFd>), String> {
        let (merging, start) = (self.node().merging.as_deref(), Instant::now());
        let holds_by = |time, holds: &dyn Fn() -> bool| {
            while !holds() && start.elapsed() < time {
                thread::sleep(Duration::from_millis(1));
            }
            holds()
        };
        // A push that takes longer is refused as a collision, and its block is fetched as usual.
        holds_by(MAX_WAIT_FOR_PUSHES, &|| pause.is_clear_of(Traffic::Push));
        if !holds_by(MAX_WAIT_FOR_DISKS, &|| pause.is_clear_of(Traffic::Request)) {
            return Err("a request is waiting for a disk; try again".into());
        }
        self.suspend(true);
        // A write that ended later could spoil a file that the new process has sealed.
        if !holds_by(MAX_WAIT_FOR_DISKS, &|| {
            merging.is_none_or(|it| it.is_settled())
        }) {
            return Err("merged files are waiting for a disk; try again".into());
        }
        let bequest = async {
            let admin_socket = self.keeper.share_socket().await?;
            Ok::<_, crate::ServiceError>((admin_socket, self.registry().bequeath().await?))
        };
        let bequest = block_on(self.transport.timeout(MAX_WAIT_FOR_DISKS, bequest));
        let bequest = bequest.ok_or("the state directory is not answering")?;
        let ((admin_socket, admin_socket_inode), (registry, lock)) =
            bequest.map_err(|error| error.to_string())?;

        let (mut descriptors, mut addresses) = (vec![lock.into(), admin_socket.into()], Vec::new());
        for (address, listener) in self.listeners.lock().iter() {
            descriptors.push(
                listener
                    .try_clone()
                    .map_err(|error| error.to_string())?
                    .into(),
            );
            addresses.push(address.clone());
        }
        if addresses.is_empty() {
            return Err("it is shutting down".into());
        }
        let merges = merging.map(|merging| merging.open_merges(registry.app_ids()));
        let merges = merges.unwrap_or_default();
        Ok((
            Estate {
                registry,
                merges,
                admin_socket_inode,
                addresses,
            },
            descriptors,
        ))
    }

    fn suspend(&self, is_suspended: bool) {
        self.registry().suspend_saving(is_suspended);
        if let Some(merging) = &self.node().merging {
            merging.suspend(is_suspended);
        }
    }
}

fn transfer(mut stream: &UnixStream, estate: Estate, descriptors: &[OwnedFd]) -> io::Result<()> {
    socket::set_timeouts(stream, MAX_WAIT_FOR_SUCCESSOR)?;
    send_descriptors(stream, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))?;
    socket::send(stream, &Ok::<_, String>(estate))?;
    expect(stream, READY)?;
    stream.write_all(&[COMMIT])
}

fn refuse(stream: &UnixStream, reason: &str) -> io::Result<()> {
    send_descriptors(stream, &[])?;
    socket::send(stream, &Err::<Estate, _>(reason))
}

/// Requests wait meanwhile, and an executor gives a registration five seconds before it tries again.
const MAX_WAIT_FOR_DISKS: Duration = Duration::from_secs(3);
const MAX_WAIT_FOR_PUSHES: Duration = Duration::from_millis(500);
/// The new process has only to read the state from memory.
const MAX_WAIT_FOR_SUCCESSOR: Duration = Duration::from_secs(4);
