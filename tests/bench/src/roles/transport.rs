//! flintwire's transport, on whichever runtime.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use flintwire_tokio::{Body, Bytes, Client, Failure, Handler, Transport};

use super::Load;
use crate::shuffle_files::Shuffle;

/// Echoes RPCs, and answers every stream request with one file.
struct Echo(Arc<File>);

impl Handler for Echo {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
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

/// Downloads a file again and again, until it is killed.
pub(super) async fn stream(transport: Transport, load: Load) -> Result<()> {
    let client = transport.connect(load.server).await?;
    println!("streaming");
    loop {
        let mut data = client.download("large").await?;
        while data.next_piece().await?.is_some() {}
    }
}
