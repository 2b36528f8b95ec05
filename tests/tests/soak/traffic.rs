//! What a node asks of the others.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use flintwire_runtime::rpc::{EndpointRef, JavaValue, RpcConfig, RpcEnv};
use flintwire_runtime::{ChunkId, Client, Incoming, Pool, ResponseFuture, Transport};
use flintwire_shuffle::{BlockClient, ClientConfig, FetchError, ShuffleMergeId};
use flintwire_tests::PATIENCE;
use futures::future::join_all;
use futures::lock::Mutex as AsyncMutex;

use crate::data::{Data, Piece};
use crate::disk;
use crate::merge::Stage;
use crate::outcome::Outcome;
use crate::services::{APP, ENDPOINT, EXECUTOR};
use crate::tally::Tally;

const RETRY_WAIT: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Rpc,
    OneWay,
    Chunks,
    MemoryStream,
    FileStream,
    Upload,
    Ask,
    Blocks,
    Merge,
}

impl Kind {
    pub(crate) const ALL: [Self; 9] = [
        Self::Rpc,
        Self::OneWay,
        Self::Chunks,
        Self::MemoryStream,
        Self::FileStream,
        Self::Upload,
        Self::Ask,
        Self::Blocks,
        Self::Merge,
    ];
}

/// The clients of one other node in one mode. They last as long as the process.
pub(crate) struct Route {
    mode: &'static str,
    transport: Transport,
    pieces: (Pool, SocketAddr),
    mirror: EndpointRef,
    blocks: (BlockClient, SocketAddr),
    /// Each node reruns one shuffle again and again, so a service must keep nothing of old stages.
    last_stage: AsyncMutex<ShuffleMergeId>,
    data: Arc<Data>,
    tally: Arc<Mutex<Tally>>,
}

impl Route {
    pub(crate) fn new(
        mode: &'static str,
        transport: &Transport,
        [pieces, mirror, blocks]: [SocketAddr; 3],
        stage: ShuffleMergeId,
        data: Arc<Data>,
        tally: Arc<Mutex<Tally>>,
    ) -> Self {
        // No timeout of its own, which would pass a lost ask off as an outcome.
        let env = RpcEnv::client(transport, RpcConfig::default().ask_timeout(Duration::MAX));
        let config = ClientConfig::default()
            .max_retries(1)
            .retry_wait(RETRY_WAIT)
            .max_bytes_in_flight(1 << 20);
        Self {
            mode,
            transport: transport.clone(),
            pieces: (transport.pool(), pieces),
            mirror: env.endpoint(format!("spark://{ENDPOINT}@{mirror}").parse().unwrap()),
            blocks: (BlockClient::new(transport, APP, config), blocks),
            last_stage: stage.into(),
            data,
            tally,
        }
    }

    /// Makes a request of each kind until it succeeds.
    pub(crate) async fn try_everything(&self, mut rng: Rng) {
        for kind in Kind::ALL {
            let mut attempts = 1..100;
            while let Err(outcome) = self.request(kind, &mut rng).await {
                assert!(attempts.next().is_some(), "{kind:?} stays {outcome:?}");
                self.transport.sleep(RETRY_WAIT).await;
            }
        }
    }

    /// Makes several random requests at once, and counts their outcomes.
    pub(crate) async fn burst(&self, rng: &mut Rng) {
        let requests = (0..rng.usize(1..=8)).map(|_| self.counted_request(rng.fork()));
        if !join_all(requests).await.contains(&Outcome::Verified) {
            self.transport.sleep(RETRY_WAIT).await;
        }
    }

    /// Uploads more than the sockets on the way can hold.
    pub(crate) async fn flood(&self, piece: Piece) -> Result<(), Outcome> {
        let (client, body) = (self.client().await?, self.data.any_body(piece)?);
        client.upload(piece.to_string(), body).await?;
        Ok(())
    }

    async fn counted_request(&self, mut rng: Rng) -> Outcome {
        let kind = rng.choice(Kind::ALL).unwrap();
        let drop_after = (rng.u8(..16) == 0).then(|| Duration::from_micros(rng.u64(..3000)));
        let request = self.request(kind, &mut rng);
        let limit = drop_after.unwrap_or(PATIENCE / 2);
        let (outcome, bytes) = match self.transport.timeout(limit, request).await {
            Some(Ok(bytes)) => (Outcome::Verified, bytes),
            Some(Err(outcome)) => (outcome, 0),
            None if drop_after.is_some() => (Outcome::Dropped, 0),
            None => panic!("{kind:?} in mode {} has no outcome", self.mode),
        };
        let mut tally = self.tally.lock().unwrap();
        tally.add_request(kind, outcome, self.mode, bytes);
        outcome
    }

    /// Gives the number of bytes that were verified.
    async fn request(&self, kind: Kind, rng: &mut Rng) -> Result<usize, Outcome> {
        let (data, piece) = (&self.data, Piece::random(rng));
        let with_content = |line: String| [line.as_bytes(), b"\n", &data.bytes(piece)].concat();
        let client = self.client();
        match kind {
            Kind::Rpc => {
                let echo = client.await?.rpc(with_content(format!("echo {piece}")));
                data.check(piece, &echo.await?);
            }
            Kind::OneWay => {
                let (client, tag) = (client.await?, rng.u64(..));
                client.send(with_content(format!("{tag} {piece}"))).await?;
                client.rpc(format!("confirm {tag}\n")).await?;
            }
            Kind::Chunks => {
                let (client, second) = (client.await?, Piece::random(rng));
                let id = client.rpc(format!("open {piece} {second}\n")).await?;
                let id = str::from_utf8(&id).unwrap().parse().unwrap();
                let whole = client.fetch_chunk(ChunkId::new(id, 0));
                let in_pieces = client.download_chunk(ChunkId::new(id, 1));
                data.check(piece, &whole.await?);
                self.check_download(second, in_pieces).await?;
                return Ok(piece.len + second.len);
            }
            Kind::MemoryStream => {
                let download = client.await?.download(format!("memory/{piece}"));
                self.check_download(piece, download).await?;
            }
            Kind::FileStream => {
                let download = client.await?.download(format!("file/{piece}"));
                self.check_download(piece, download).await?;
            }
            Kind::Upload => {
                let receipt = client
                    .await?
                    .upload(piece.to_string(), data.any_body(piece)?);
                assert_eq!(receipt.await?, piece.to_string());
            }
            Kind::Ask => {
                let message = JavaValue::from(Vec::from(data.bytes(piece)));
                let reply = self.mirror.ask(message).await?;
                data.check(piece, reply.root().as_bytes().unwrap());
            }
            Kind::Blocks => return self.fetch_blocks(rng).await,
            Kind::Merge => return self.merge(rng).await,
        }
        Ok(piece.len)
    }

    async fn client(&self) -> Result<Client, Outcome> {
        let client = self.pieces.0.get(self.pieces.1).await?;
        assert_eq!(client.is_encrypted(), self.mode != "plain");
        Ok(client)
    }

    /// Checks data as it comes, since what precedes a failure must be right too.
    async fn check_download(
        &self,
        piece: Piece,
        download: ResponseFuture<Incoming>,
    ) -> Result<(), Outcome> {
        let (mut incoming, mut offset) = (download.await?, 0);
        while let Some(part) = incoming.next_piece().await? {
            self.data.check_part(piece, offset, &part);
            offset += part.len();
        }
        assert_eq!(offset, piece.len, "the length of {piece}");
        Ok(())
    }

    async fn fetch_blocks(&self, rng: &mut Rng) -> Result<usize, Outcome> {
        let (wanted, watch) = (
            self.data.random_blocks(rng),
            self.data.disk_faults().watch(),
        );
        let explain = |error: FetchError| disk::explain(error.cause, &watch);
        let sized = wanted.iter().map(|&(id, piece)| (id, piece.len as u64));
        let mut fetch = self.blocks.0.fetch(self.blocks.1, EXECUTOR, sized);
        for &(id, piece) in &wanted {
            let block = fetch.next_block().await.map_err(explain)?;
            let block = block.expect("a block is missing");
            assert_eq!(block.id(), id);
            self.data.check(piece, &block.into_bytes());
        }
        let extra = fetch.next_block().await.map_err(explain)?;
        assert!(extra.is_none(), "a block too many");
        Ok(wanted.iter().map(|(_, piece)| piece.len).sum())
    }

    async fn merge(&self, rng: &mut Rng) -> Result<usize, Outcome> {
        let mut id = self.last_stage.lock().await;
        id.merge_id += 1;
        let stage = Stage {
            client: &self.blocks.0,
            address: self.blocks.1,
            id: *id,
            data: &self.data,
            disk_faults: self.data.disk_faults().watch(),
            node_faults: self.data.node_faults().watch(),
        };
        stage.run(rng).await
    }
}
