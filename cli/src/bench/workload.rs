use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use flintwire_tokio::{Bytes, Client, Incoming};

use super::content;
use super::measure::{Plan, Sample, measure};

#[derive(Clone, Copy)]
pub(super) enum Workload {
    Rpc,
    Chunks,
    Stream,
}

impl Workload {
    pub(super) async fn run(self, client: &Client, plan: &Plan) -> Result<Sample> {
        match self {
            Self::Rpc => rpcs(client, plan).await,
            Self::Chunks => chunks(client, plan).await,
            Self::Stream => streams(client, plan).await,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rpc => "rpc",
            Self::Chunks => "chunks",
            Self::Stream => "stream",
        })
    }
}

/// Neighbouring requests differ, so an echo that goes to the wrong one is noticed.
async fn rpcs(client: &Client, plan: &Plan) -> Result<Sample> {
    let size = plan.size as usize;
    // Static bytes are sent without an allocation or a reference count.
    let pattern: &'static [u8] = content::pattern(size + content::PERIOD as usize).leak();
    let body = |serial| &pattern[(serial % content::PERIOD) as usize..][..size];
    let check = async |serial, echo: Bytes| {
        ensure!(
            echo == body(serial),
            "the server's answer is not an echo of the request"
        );
        Ok(())
    };
    measure(plan, |serial| client.rpc(body(serial)), check).await
}

async fn chunks(client: &Client, plan: &Plan) -> Result<Sample> {
    let chunk = |serial| content::chunk(plan.size, serial);
    let range = |serial| content::chunk_range(chunk(serial));
    if plan.size > MAX_WHOLE_CHUNK {
        let check = async |serial, data| drain(data, range(serial)).await;
        return measure(plan, |serial| client.download_chunk(chunk(serial)), check).await;
    }
    let check = async |serial, body: Bytes| {
        check_len(body.len() as u64, plan.size)?;
        check_ends(&body, range(serial).start)
    };
    measure(plan, |serial| client.fetch_chunk(chunk(serial)), check).await
}

async fn streams(client: &Client, plan: &Plan) -> Result<Sample> {
    let name = format!("{}{}", content::STREAM_PREFIX, plan.size);
    let check = async |_, data| drain(data, 0..plan.size).await;
    measure(plan, |_| client.download(&name), check).await
}

async fn drain(mut data: Incoming, range: Range<u64>) -> Result<()> {
    check_len(data.len(), range.end - range.start)?;
    let mut offset = range.start;
    while let Some(piece) = data.next_piece().await? {
        check_ends(&piece, offset)?;
        offset += piece.len() as u64;
    }
    Ok(())
}

fn check_len(len: u64, size: u64) -> Result<()> {
    ensure!(
        len == size,
        "the server sent {len} bytes in place of {size}"
    );
    Ok(())
}

/// Comparing every byte would measure the comparison.
fn check_ends(piece: &[u8], offset: u64) -> Result<()> {
    let is_right = |index: usize| piece[index] == content::byte_at(offset + index as u64);
    ensure!(
        piece.is_empty() || (is_right(0) && is_right(piece.len() - 1)),
        "the server's data is not that of `flintwire bench serve`"
    );
    Ok(())
}

/// Larger chunks are taken piece by piece, as a program that minds its memory takes them.
const MAX_WHOLE_CHUNK: u64 = 16 << 10;
