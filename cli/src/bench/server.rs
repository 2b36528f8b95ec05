use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use flintwire_tokio::{Body, Bytes, ChunkId, Client, Failure, Handler};

use super::content;

/// Echoes RPCs, and serves the test data from a file that has no name.
pub(super) struct BenchServer(Arc<File>);

impl BenchServer {
    pub(super) fn new() -> anyhow::Result<Self> {
        let file = test_file().context("cannot write the test data to a temporary file")?;
        Ok(Self(file.into()))
    }

    fn body(&self, range: Range<u64>) -> Result<Body, Failure> {
        match range.end <= content::LEN {
            true => Ok(Body::file_range(self.0.clone(), range)),
            false => Err(Failure::new("The test data is not that long.")),
        }
    }
}

impl Handler for BenchServer {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
    }

    async fn chunk(&self, _: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        self.body(content::chunk_range(chunk))
    }

    async fn stream(&self, _: &Client, name: &str) -> Result<Body, Failure> {
        let size = name.strip_prefix(content::STREAM_PREFIX);
        let size = size.and_then(|size| size.parse().ok());
        self.body(0..size.ok_or_else(|| Failure::stream_not_found(name))?)
    }
}

fn test_file() -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    let block = content::pattern(1024 * content::PERIOD as usize);
    for _ in 0..content::PATTERN_LEN.div_ceil(block.len() as u64) {
        file.write_all(&block)?;
    }
    file.set_len(content::PATTERN_LEN)?;
    file.set_len(content::LEN)?;
    Ok(file)
}
