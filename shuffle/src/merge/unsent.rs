//! Bounds the memory of meta files that have been read and not yet sent.
//!
//! A connection may ask for thousands at once and read no answer, and the application's user can
//! make each file as large as is allowed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use flintwire_runtime::{Bytes, Failure};

/// The bytes that wait to be sent, on all connections together.
#[derive(Debug, Default, Clone)]
pub(super) struct Unsent(Arc<AtomicUsize>);

impl Unsent {
    /// Counts `len` bytes from before `read` fills them until they are dropped. After a refusal, a
    /// reducer fetches the original blocks.
    pub(super) fn admit(
        &self,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> Result<(), Failure>,
    ) -> Result<Bytes, Failure> {
        if len < MIN_COUNTED_LEN {
            let mut bytes = vec![0; len];
            return read(&mut bytes).map(|()| bytes.into());
        }
        let grown = |sum: usize| Some(sum + len).filter(|&sum| sum <= MAX_UNSENT_BYTES);
        (self.0.fetch_update(Relaxed, Relaxed, grown))
            .map_err(|_| "Too many merged meta files are waiting to be sent")?;
        let (bytes, sum) = (vec![0; len], self.0.clone());
        let mut counted = Counted { bytes, sum };
        read(&mut counted.bytes)?;
        Ok(Bytes::from_owner(counted))
    }
}

struct Counted {
    bytes: Vec<u8>,
    sum: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.sum.fetch_sub(self.bytes.len(), Relaxed);
    }
}

const MAX_UNSENT_BYTES: usize = 32 << 20;
/// A connection copies shorter ones, and its own limit on requests bounds them.
const MIN_COUNTED_LEN: usize = 8 << 10;
