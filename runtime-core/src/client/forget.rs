use std::fmt::Display;

use futures::FutureExt;
use tracing::warn;

use crate::Transport;

impl Transport {
    /// Sees a one-way message through in the background.
    pub(crate) fn forget<E: Display>(
        &self,
        send: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let mut send = Box::pin(send.map(|outcome| {
            if let Err(error) = outcome {
                warn!(%error, "could not send a message");
            }
        }));
        if (&mut send).now_or_never().is_none() {
            self.runtime().spawn(send);
        }
    }
}
