//! The tasks that feed an endpoint from its mailbox.

use std::any::Any;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use flintwire_protocol::Printable;
use flintwire_protocol::rpc::RemoteException;
use futures::{FutureExt, pending, poll};
use tracing::{error, warn};

use super::endpoint::Endpoint;
use super::env::Peer;
use super::error::BoxError;
use super::mailbox::{InboxItem, Mailbox};
use super::reference::EndpointRef;
use super::responder::{Asker, AskerSlot};
use crate::Transport;

/// After this many messages and events, the worker lets other tasks run.
const MAX_RUN: usize = 256;

pub(super) struct Worker<E> {
    pub(super) endpoint: E,
    pub(super) mailbox: Arc<Mailbox<Peer>>,
    pub(super) transport: Transport,
}

impl<E: Endpoint> Worker<E> {
    pub(super) async fn start(&mut self, this: EndpointRef<E::Message, E::Reply>) {
        let started = contain(async { self.endpoint.on_start(this).await }).await;
        self.report(started).await;
    }

    /// Takes up to `batch_size` items at a time and handles them, until the mailbox is closed and empty.
    pub(super) async fn serve(&mut self, id: usize, batch_size: usize) {
        let (mut batch, mut run, mut slot) = (Vec::new(), 0, AskerSlot::default());
        let (mailbox, mut yields) = (
            self.mailbox.clone(),
            self.transport.runtime().yield_forever(),
        );
        while poll_fn(|cx| mailbox.poll_take(cx, id, batch_size, &mut batch)).await {
            run += batch.len();
            let mut began = self.transport.now();
            for item in batch.drain(..) {
                let posted = match &item {
                    InboxItem::Message {
                        asker: Some(asker @ Asker::Local(_)),
                        ..
                    } if asker.is_closed() => {
                        mailbox.stats.lock().record_skipped(began);
                        continue;
                    }
                    InboxItem::Message { posted, .. } => Some(*posted),
                    _ => None,
                };
                let handled = contain(pin!(self.handle(item, &slot))).await;
                let has_failed = handled.is_err();
                if let Err(error) = &handled {
                    slot.fail(error);
                }
                slot.reset();
                if has_failed {
                    self.report(handled).await;
                }
                let ended = self.transport.now();
                let mut stats = mailbox.stats.lock();
                match posted {
                    Some(posted) => stats.record_message(posted, began..ended, has_failed),
                    None => stats.record_event(ended),
                }
                began = ended;
            }
            if run >= MAX_RUN {
                run = 0;
                let _always_pending = poll!(&mut yields);
                pending!();
            }
        }
    }

    pub(super) async fn stop(mut self) {
        let stopped = contain(async { self.endpoint.on_stop().await }).await;
        self.report(stopped).await;
    }

    async fn handle(&mut self, item: InboxItem<Peer>, slot: &AskerSlot) -> Result<(), BoxError> {
        let endpoint = &mut self.endpoint;
        match item {
            InboxItem::Message {
                content,
                from,
                asker,
                ..
            } => match asker.map(|asker| slot.lend(asker)) {
                Some(asker) => {
                    endpoint
                        .receive_and_reply(from.read(content)?, &from, asker)
                        .await
                }
                None => endpoint.receive(from.read(content)?, &from).await,
            },
            InboxItem::Connected(address) => endpoint.on_connected(&address).await,
            InboxItem::Disconnected(address) => endpoint.on_disconnected(&address).await,
            InboxItem::NetworkError(cause, address) => {
                endpoint.on_network_error(&cause, &address).await
            }
        }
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
