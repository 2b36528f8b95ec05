//! What a connection's task gives to a caller.

use bytes::Bytes;

use crate::{Error, Incoming, MergedBlockMeta};

/// The session's token for a call. A download's is taken when its data starts.
///
/// Every request pays for this channel, and it takes fewer atomic operations than that of `futures`.
/// That one serves elsewhere, since only its sender can wait for the receiver to be dropped.
pub(crate) type Caller = Option<oneshot::Sender<Result<Answer, Error>>>;

/// A success, of the kind that its request takes.
pub(crate) enum Answer {
    Sent,
    Bytes(Bytes),
    Data(Incoming),
    MergedBlockMeta(MergedBlockMeta),
}
