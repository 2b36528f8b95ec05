//! flintwire's transport, on whichever runtime.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use flintwire_tokio::{Body, Bytes, ChunkId, Client, Failure, Handler, Transport};
use futures::future::try_join_all;

use super::Load;
use crate::meter::Meter;
use crate::shuffle_files::Shuffle;

/// Echoes RPCs, and answers every stream request with one file. A chunk is the start of that file,
/// and its stream id says how much.
struct Echo(Arc<File>);

impl Handler for Echo {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
    }

    async fn chunk(&self, _: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        Ok(Body::file_range(self.0.clone(), 0..chunk.stream_id as u64))
    }

    async fn stream(&self, _: &Client, _: &str) -> Result<Body, Failure> {
        Ok(Body::file(self.0.clone())?)
    }
}

pub(super) async fn echo(transport: Transport, local_dir: PathBuf) -> Result<()> {
    let file = File::open(Shuffle::MEDIUM.data_file(&local_dir, 0))?;
    let server = transport.listen(super::LOOPBACK, Echo(file.into())).await?;
    super::announce(server.local_addr());
    std::future::pending().await
}

pub(super) async fn rpc(transport: Transport, load: Load) -> Result<()> {
    let client = transport.connect(load.server).await?;
    let body = Bytes::from(vec![0; load.size]);
    load.keep_in_flight(|| client.rpc(body.clone())).await
}

pub(super) async fn chunk(transport: Transport, load: Load) -> Result<()> {
    let client = transport.connect(load.server).await?;
    let chunk = ChunkId::new(load.size as i64, 0);
    load.keep_in_flight(|| client.fetch_chunk(chunk)).await
}

/// Downloads a file again and again on each of `in_flight` connections, and counts bytes.
pub(super) async fn stream(transport: Transport, load: Load) -> Result<()> {
    let meter = Mutex::new(Meter::new(load.seconds));
    let count = |piece: Bytes| {
        let mut meter = meter.lock().expect("no reader panics");
        meter.finished(Instant::now(), piece.len() as u64).is_some()
    };
    let reader = async |_| {
        let client = transport.connect(load.server).await?;
        loop {
            let mut data = client.download("large").await?;
            while let Some(piece) = data.next_piece().await? {
                if !count(piece) {
                    return anyhow::Ok(());
                }
            }
        }
    };
    try_join_all((0..load.in_flight).map(reader)).await?;
    meter.into_inner()?.report()
}
