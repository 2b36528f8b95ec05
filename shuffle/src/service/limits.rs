//! The limits that a service sets by itself.

use flintwire_runtime::{FrameLimits, Transport};

/// How the process's descriptors are shared out.
#[derive(Clone, Copy)]
pub(super) struct Descriptors {
    pub(super) kept_files: usize,
    /// For the directories that the disks keep open where the kernel lacks `openat2`.
    pub(super) open_dirs: usize,
    pub(super) connections: usize,
}

impl Descriptors {
    /// For listeners, the store, the runtime, writes, deletions and the rest of the program.
    const RESERVED: usize = 64;
    /// Its socket, and the two files that it may be opening or sending.
    const PER_CONNECTION: usize = 3;

    pub(super) fn of(limit: u64) -> Self {
        let limit = limit.min(1 << 20) as usize;
        let kept_files = (limit / 8).min(4096);
        let open_dirs = (limit / 32).min(1024);
        // Blocks that are read ahead may hold as many files again.
        let rest = limit.saturating_sub(2 * kept_files + open_dirs + Self::RESERVED);
        Self {
            kept_files,
            open_dirs,
            connections: (rest / Self::PER_CONNECTION).max(1),
        }
    }
}

/// A peer that asks for much and reads nothing should leave its requests in its own socket.
pub(super) fn with_service_limits(transport: &Transport, max_connections: usize) -> Transport {
    let config = (transport.config().clone())
        .max_connections(max_connections)
        .max_partial_frame_bytes(64 << 20);
    transport.with_config(config.connection(|connection| {
        connection
            .close_when_idle(true)
            // Room for half a million maps in one request.
            .frame_limits(FrameLimits::default().max_rpc_size(8 << 20))
            // A peer that stops reading holds half of this.
            .send_buffer(128 << 10)
            .max_pending_requests(256)
            .max_pending_bytes(1 << 20)
    }))
}

#[test]
fn no_descriptor_is_promised_twice() {
    for limit in [128, 1024, 65_536, 1 << 20] {
        let Descriptors {
            kept_files,
            open_dirs,
            connections,
        } = Descriptors::of(limit as u64);
        let promised = 2 * kept_files + open_dirs + connections * Descriptors::PER_CONNECTION;
        assert!((limit - 2..=limit).contains(&(promised + Descriptors::RESERVED)));
    }
    assert_eq!(Descriptors::of(1024).connections, 224);
}
