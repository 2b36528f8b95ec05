//! What a connection's task gives to a caller.

use bytes::Bytes;
use futures::channel::oneshot;

use crate::{Error, Incoming, MergedBlockMeta};

/// The session's token for a call. A download's is taken when its data starts.
pub(crate) type Caller = Option<oneshot::Sender<Result<Answer, Error>>>;

/// A success, of the kind that its request takes.
pub(crate) enum Answer {
    Sent,
    Bytes(Bytes),
    Data(Incoming),
    MergedBlockMeta(MergedBlockMeta),
}
