//! The connections that outlast a hand-over. Each gets a twin to the new process, over the operators'
//! socket, and the two end together.
//!
//! The twin of an authenticated connection authenticates as the same application, so the new process
//! checks its requests as it would the peer's own.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::security::{Secret, Security};
use flintwire_runtime::{
    Body, Bytes, ChunkId, Client, ConnectionId, Error, Failure, FrameLimits, Incoming,
    MergedBlockId, MergedBlockMeta, Transport,
};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, select};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::registry::Registry;
use crate::service::requests::Opening;
use crate::service::running::Running;
use crate::service::{AppSecrets, socket};

/// How a peer's own connection is protected.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PeerSecurity {
    is_authenticated: bool,
    is_encrypted: bool,
}

/// The old process's twins.
#[derive(Debug)]
pub(crate) struct Relays {
    registry: Arc<Registry>,
    /// If so, a twin that this process has accepted stands for an encrypted connection.
    always_encrypts: bool,
    by_peer: Arc<Mutex<HashMap<ConnectionId, Opened>>>,
}

type Opened = Shared<BoxFuture<'static, Result<Arc<Relay>, Failure>>>;

#[derive(Debug)]
pub(crate) struct Relay {
    twin: Client,
    /// The streams that the new process has opened, and the index of each one's last chunk.
    streams: Mutex<HashMap<i64, i32>>,
}

impl Relays {
    pub(crate) fn new(registry: Arc<Registry>, always_encrypts: bool) -> Self {
        let by_peer = Arc::default();
        Self {
            registry,
            always_encrypts,
            by_peer,
        }
    }

    /// The twin of `peer`, which is opened if need be.
    pub(crate) fn of(&self, peer: &Client) -> Opened {
        let mut by_peer = self.by_peer.lock();
        let opened = by_peer.entry(peer.id()).or_insert_with(|| {
            let transport =
                twin_transport(peer.transport(), &self.registry, peer.app_id().is_some());
            let transport = transport.with_app_id(peer.app_id().unwrap_or_default());
            let security = PeerSecurity {
                is_authenticated: peer.app_id().is_some(),
                is_encrypted: peer.is_encrypted() || self.always_encrypts,
            };
            let state_dir = self.registry.disks.state.name().into();
            let opened = Relay::open(transport, state_dir, security).boxed().shared();
            let (peer, relay, by_peer) = (peer.clone(), opened.clone(), self.by_peer.clone());
            peer.transport().clone().spawn(async move {
                if let Ok(relay) = relay.await {
                    select(pin!(peer.closed()), pin!(relay.twin.closed())).await;
                }
                peer.close();
                by_peer.lock().remove(&peer.id());
            });
            opened
        });
        opened.clone()
    }

    /// The twin of `peer`, if that is where the stream of `chunk` was opened.
    pub(crate) fn serving(&self, peer: &Client, chunk: ChunkId) -> Option<Arc<Relay>> {
        let relay = self.by_peer.lock().get(&peer.id())?.peek()?.clone().ok()?;
        let is_relayed = relay.streams.lock().contains_key(&chunk.stream_id);
        is_relayed.then_some(relay)
    }
}

impl Relay {
    async fn open(
        transport: Transport,
        state_dir: PathBuf,
        security: PeerSecurity,
    ) -> Result<Arc<Self>, Failure> {
        let stream = transport.blocking(move || {
            let stream = socket::connect(&state_dir)?;
            socket::send(&stream, &Opening::Relay(security))?;
            socket::receive::<Result<(), String>>(&stream, MAX_REFUSAL)?
                .map_err(io::Error::other)?;
            Ok(stream)
        });
        let twin = (stream.await).and_then(|stream| transport.dial_unix(stream, ()));
        let (twin, streams) = (twin.map_err(unreachable_successor)?, Mutex::default());
        Ok(Self { twin, streams }.into())
    }

    pub(crate) async fn rpc(&self, body: Bytes) -> Result<Bytes, Failure> {
        let answer = self.twin.rpc(body).await.map_err(failure)?;
        if let Ok(BlockMessage::StreamHandle {
            stream_id,
            num_chunks: len @ 1..,
        }) = BlockMessage::decode(&answer)
        {
            self.streams.lock().insert(stream_id, len - 1);
        }
        Ok(answer)
    }

    /// `name` is set if the peer has asked for the chunk as a stream.
    pub(crate) async fn chunk(&self, chunk: ChunkId, name: Option<&str>) -> Result<Body, Failure> {
        let data = match name {
            Some(name) => self.twin.download(name).await,
            None => self.twin.download_chunk(chunk).await,
        };
        if self.streams.lock().get(&chunk.stream_id) == Some(&chunk.chunk_index) {
            self.streams.lock().remove(&chunk.stream_id);
        }
        body_of(data.map_err(failure)?).await
    }

    pub(crate) async fn upload(&self, meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        // Passed on as it arrives, so that only the new process holds blocks in memory.
        let len = data.len();
        (self.twin.upload(meta, Body::reader(data, len)).await).map_err(failure)
    }

    pub(crate) async fn merged_block_meta(
        &self,
        block: MergedBlockId,
    ) -> Result<MergedBlockMeta, Failure> {
        self.twin
            .fetch_merged_block_meta(block)
            .await
            .map_err(failure)
    }
}

impl Running {
    /// The new process's side. Settings that have become stricter hold for the old connections too.
    pub(crate) fn accept_relay(&self, stream: UnixStream, peer: PeerSecurity) -> io::Result<()> {
        let security = self.transport.config().clone();
        let is_too_weak = (security
            .clone()
            .with_secrets(Secret::new(SHARED_SECRET))
            .is_some()
            && !peer.is_authenticated)
            || (security.always_encrypts() && !peer.is_encrypted);
        if is_too_weak {
            return socket::send(
                &stream,
                &Err::<(), _>("the connection is less secure than the settings now require"),
            );
        }
        socket::send(&stream, &Ok::<_, String>(()))?;
        let transport = twin_transport(&self.transport, self.registry(), peer.is_authenticated);
        let twin = transport.accept_unix(stream, self.front.clone())?;
        self.relayed.lock().push(twin);
        Ok(())
    }
}

/// The peer's own connection has the timeouts and the limits on frames.
fn twin_transport(
    transport: &Transport,
    registry: &Arc<Registry>,
    is_authenticated: bool,
) -> Transport {
    let security = match (is_authenticated, registry.rules.per_app_secrets) {
        (false, _) => Security::default(),
        (true, false) => Security::sasl(Secret::new(SHARED_SECRET)),
        (true, true) => Security::sasl(AppSecrets(Arc::downgrade(registry))),
    };
    let config = transport.config().clone().security(security);
    transport
        .with_config(config.connection(|it| it.idle_timeout(None).frame_limits(FrameLimits::MAX)))
}

async fn body_of(data: Incoming) -> Result<Body, Failure> {
    match data.len() {
        len if len > MAX_WHOLE_CHUNK as u64 => Ok(Body::reader(data, len)),
        _ => Ok(data
            .read_all(MAX_WHOLE_CHUNK)
            .await
            .map_err(failure)?
            .into()),
    }
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Remote(error) => Failure::new(error.text()),
        error => unreachable_successor(error),
    }
}

/// The peer's connection is closed, so that it tries again at the port.
fn unreachable_successor(error: impl std::fmt::Display) -> Failure {
    Failure::overloaded(format_args!(
        "cannot relay to the process that has taken over: {error}"
    ))
}

/// It guards nothing: only the service's own user can open the operators' socket.
const SHARED_SECRET: &str = "relay";
/// A chunk in memory joins a batch of answers, and a longer one is passed on as it arrives.
const MAX_WHOLE_CHUNK: usize = 64 << 10;
const MAX_REFUSAL: u64 = 1024;
