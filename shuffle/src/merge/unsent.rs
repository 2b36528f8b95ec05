//! Bounds the memory of meta files that have been read and not yet sent.
//!
//! A connection may ask for thousands at once and read no answer, and the application's user can
//! make each file as large as is allowed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use flintwire_runtime::{Bytes, Failure};

/// The bytes that wait to be sent, on all connections together.
#[derive(Debug, Default)]
pub(super) struct Unsent(Arc<AtomicUsize>);

impl Unsent {
    /// Counts `bytes` until they are dropped. After a refusal, a reducer fetches the original blocks.
    pub(super) fn admit(&self, bytes: Bytes) -> Result<Bytes, Failure> {
        if bytes.len() < MIN_COUNTED_LEN {
            return Ok(bytes);
        }
        let grown = |sum: usize| Some(sum + bytes.len()).filter(|&sum| sum <= MAX_UNSENT_BYTES);
        (self.0.fetch_update(Relaxed, Relaxed, grown))
            .map_err(|_| "Too many merged meta files are waiting to be sent")?;
        let sum = self.0.clone();
        Ok(Bytes::from_owner(Counted { bytes, sum }))
    }
}

struct Counted {
    bytes: Bytes,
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
