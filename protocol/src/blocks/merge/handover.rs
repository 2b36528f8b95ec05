//! Passing open merges to another merger, which goes on with the same files.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use super::partition::Partition;
use super::shuffle::Shuffle;
use super::{MergeError, Merger};

/// # Handing over
///
/// [Suspend](Self::suspend) the merger, and run its jobs until it [is settled](Self::is_settled).
/// [Restore](Self::restore) each application in the other merger, and [reopen](Self::reopen) its
/// [open merges](Self::open_merges) there. From then on only one of the two may take requests.
impl<D> Merger<D> {
    /// While it is suspended, a merger refuses pushes as collisions, and has every block written.
    pub fn suspend(&mut self, is_suspended: bool) {
        self.is_suspended = is_suspended;
    }

    /// Whether no block is in memory, and no job is planned or under way.
    pub fn is_settled(&self) -> bool {
        self.schedule.is_empty()
    }

    /// What a settled merger knows of an application's open merges. The next release must be able to
    /// read this.
    pub fn open_merges(&self, app_id: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        let application = self.applications.get(app_id).into_iter();
        for (&shuffle_id, shuffle) in application.flat_map(|app| &app.shuffles) {
            let Some(partitions) = shuffle.open_partitions() else {
                continue;
            };
            bytes.put_i32(shuffle_id);
            bytes.put_i32(shuffle.state().0);
            bytes.put_u64(partitions.len() as u64);
            for (&reduce_id, partition) in partitions {
                bytes.put_i32(reduce_id);
                partition.encode(&mut bytes);
            }
        }
        bytes
    }

    /// Goes on with the [`open_merges`](Self::open_merges) of another merger, whatever the limits.
    pub fn reopen(&mut self, app_id: &str, mut bytes: &[u8]) -> Result<(), MergeError> {
        let application = self.applications.get_mut(app_id);
        let application =
            application.ok_or_else(|| MergeError::UnknownApplication(app_id.into()))?;
        let (shares, bytes) = (&application.shares, &mut bytes);
        let decode_shuffle = |bytes: &mut &[u8]| {
            let (shuffle_id, merge_id) = (bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?);
            let mut partitions = BTreeMap::new();
            for _ in 0..bytes.try_get_u64().ok()? {
                partitions.insert(bytes.try_get_i32().ok()?, Partition::decode(bytes, shares)?);
            }
            Some((shuffle_id, Shuffle::reopened(merge_id, partitions, shares)))
        };
        let mut shuffles = BTreeMap::new();
        while !bytes.is_empty() {
            shuffles.extend([decode_shuffle(bytes).ok_or(MergeError::MalformedHandover)?]);
        }
        application.shuffles.extend(shuffles);
        Ok(())
    }
}
