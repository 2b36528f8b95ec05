//! The tasks that feed an endpoint from its mailbox.

use std::any::Any;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;

use flintwire_protocol::Printable;
use futures::FutureExt;
use tracing::{error, warn};

use super::mailbox::{Letter, Mailbox};
use super::{BoxError, Endpoint, EndpointRef, RemoteException};
use crate::Transport;

/// After this many letters, the other tasks get their turn.
const MAX_RUN: usize = 256;

pub(super) struct Worker<'a, E> {
    pub(super) endpoint: E,
    pub(super) mailbox: &'a Mailbox,
    pub(super) transport: &'a Transport,
}

impl<E: Endpoint> Worker<'_, E> {
    pub(super) async fn start(&mut self, this: EndpointRef<E::Message, E::Reply>) {
        let started = contain(async { self.endpoint.on_start(this).await }).await;
        self.report(started).await;
    }

    /// Handles letters, up to `batch_size` for each visit to the mailbox, until it is closed and empty.
    pub(super) async fn serve(&mut self, id: usize, batch_size: usize) {
        let (mailbox, mut batch, mut run) = (self.mailbox, Vec::new(), 0);
        while poll_fn(|cx| mailbox.poll_take(cx, id, batch_size, &mut batch)).await {
            run += batch.len();
            for letter in batch.drain(..) {
                let handled = self.handle(letter).await;
                self.report(handled).await;
                mailbox.count_handled();
            }
            if run >= MAX_RUN {
                run = 0;
                self.transport.yield_now().await;
            }
        }
    }

    pub(super) async fn stop(mut self) {
        let stopped = contain(async { self.endpoint.on_stop().await }).await;
        self.report(stopped).await;
    }

    async fn handle(&mut self, letter: Letter) -> Result<(), BoxError> {
        let endpoint = &mut self.endpoint;
        let mut asker = None;
        let handled = contain(async {
            match letter {
                Letter::Send(content, from) => endpoint.receive(content.open(&from)?, &from).await,
                Letter::Ask(content, from, reply_to) => {
                    let responder = asker.insert(reply_to).responder();
                    endpoint
                        .receive_and_reply(content.open(&from)?, &from, responder)
                        .await
                }
                Letter::Connected(address) => endpoint.on_connected(&address).await,
                Letter::Disconnected(address) => endpoint.on_disconnected(&address).await,
                Letter::NetworkError(cause, address) => {
                    endpoint.on_network_error(&cause, &address).await
                }
                Letter::Lost(count) => Err(format!(
                    "{count} messages and events were lost: the backlog was full"
                )
                .into()),
            }
        })
        .await;
        if let (Err(error), Some(asker)) = (&handled, asker) {
            asker.fail(error);
        }
        handled
    }

    async fn report(&mut self, outcome: Result<(), BoxError>) {
        let Err(error) = outcome else { return };
        let endpoint = Printable(&self.mailbox.name);
        warn!(%endpoint, error = %Printable(&RemoteException::trace_of(&*error)), "the endpoint failed");
        let told = contain(async {
            self.endpoint.on_error(error).await;
            Ok(())
        });
        if told.await.is_err() {
            error!(%endpoint, "on_error panicked");
        }
    }
}

fn contain(
    call: impl Future<Output = Result<(), BoxError>>,
) -> impl Future<Output = Result<(), BoxError>> {
    let to_error = |panic: Box<dyn Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(format!("the endpoint panicked: {}", text.unwrap_or("no message")).into())
    };
    AssertUnwindSafe(call)
        .catch_unwind()
        .map(move |result| result.unwrap_or_else(to_error))
}
