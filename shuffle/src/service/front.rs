//! The handler that a service listens with. It gives each request to the block handler, or after an
//! [upgrade](super::upgrade) to the new process, and notes which application made it.

use std::sync::Arc;

use flintwire_runtime::{
    Body, Bytes, ChunkId, Client, ConnectionError, Failure, Handler, Incoming, MergedBlockId,
    MergedBlockMeta,
};

use super::node::Node;
use super::upgrade::{Gate, Relay, Relays, Traffic};
use crate::BlockHandler;
use crate::handler::named_application;

#[derive(Debug)]
pub(super) struct Front {
    pub(super) handler: BlockHandler<Node>,
    gate: Arc<Gate>,
    relays: Relays,
}

impl Front {
    pub(super) fn new(handler: BlockHandler<Node>, gate: Arc<Gate>) -> Self {
        let Node {
            registry,
            transport,
            ..
        } = handler.store();
        let relays = Relays::new(registry.clone(), transport.config().always_encrypts());
        Self {
            handler,
            gate,
            relays,
        }
    }

    /// The twin authenticates with the secret in force, so the new process cannot tell that a peer
    /// has proved only an earlier one.
    async fn relay_for(&self, peer: &Client) -> Result<Arc<Relay>, Failure> {
        self.handler.check_admitted(peer)?;
        self.relays.of(peer).await
    }

    fn relay_serving(&self, peer: &Client, chunk: ChunkId) -> Option<Arc<Relay>> {
        self.gate
            .has_handed_over()
            .then(|| self.relays.serving(peer, chunk))?
    }

    /// A peer that has authenticated cannot add to another application's figures.
    fn noted<T>(
        &self,
        peer: &Client,
        named: Option<String>,
        outcome: Result<T, Failure>,
    ) -> Result<T, Failure> {
        if let Some(app_id) = peer.app_id().or(named.as_deref()) {
            (self.handler.store().registry).note_request(app_id, peer.id(), &outcome);
        }
        outcome
    }
}

impl Handler for Front {
    async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        let Some(_pass) = self.gate.enter(Traffic::Request).await else {
            return self.relay_for(peer).await?.rpc(body).await;
        };
        let app_id = named_application(&body);
        self.noted(peer, app_id, self.handler.rpc(peer, body).await)
    }

    /// The block handler treats these as RPCs too.
    async fn one_way(&self, peer: &Client, body: Bytes) {
        drop(self.rpc(peer, body).await);
    }

    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        match self.relay_serving(peer, chunk) {
            None => self.handler.chunk(peer, chunk).await,
            Some(relay) => Box::pin(relay.chunk(chunk, None)).await,
        }
    }

    async fn stream(&self, peer: &Client, name: &str) -> Result<Body, Failure> {
        let chunk = ChunkId::from_stream_name(name);
        match chunk
            .and_then(|chunk| self.relay_serving(peer, chunk))
            .zip(chunk)
        {
            None => self.handler.stream(peer, name).await,
            Some((relay, chunk)) => Box::pin(relay.chunk(chunk, Some(name))).await,
        }
    }

    async fn upload(&self, peer: &Client, meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        let Some(_pass) = self.gate.enter(Traffic::Push).await else {
            // Boxed, so that the future of every push does not have room for it.
            let relayed = async { self.relay_for(peer).await?.upload(meta, data).await };
            return Box::pin(relayed).await;
        };
        let app_id = named_application(&meta);
        self.noted(peer, app_id, self.handler.upload(peer, meta, data).await)
    }

    async fn merged_block_meta(
        &self,
        peer: &Client,
        block: MergedBlockId,
    ) -> Result<MergedBlockMeta, Failure> {
        // It only reads, so a hand-over need not wait for it.
        if self.gate.enter(Traffic::Request).await.is_none() {
            return self.relay_for(peer).await?.merged_block_meta(block).await;
        }
        let app_id = Some(block.app_id.chars().take(512).collect());
        self.noted(
            peer,
            app_id,
            self.handler.merged_block_meta(peer, block).await,
        )
    }

    fn connected(&self, peer: &Client) {
        self.handler.connected(peer);
    }

    fn disconnected(&self, peer: &Client, cause: &ConnectionError) {
        self.handler.disconnected(peer, cause);
    }
}
