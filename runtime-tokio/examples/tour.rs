//! A tour over loopback: an RPC, then a real file as chunks, as a download and as an upload.
//!
//! `cargo run --example tour [FILE]`; the default file is this program itself.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io};

use flintwire_tokio::{
    Body, Bytes, ChunkId, ChunkStreams, Client, Config, Failure, FileServer, FileUri, Handler,
    Incoming,
};

const CHUNKS: u32 = 8;

/// The serving end. Each kind of request is a method.
struct Library {
    file: Arc<File>,
    chunks: ChunkStreams,
    files: FileServer,
    inbox: PathBuf,
}

impl Handler for Library {
    async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        if body != "open" {
            return Ok(body.to_ascii_uppercase().into());
        }
        // As in a shuffle, an RPC opens a stream of chunks, each a range of a file.
        let (file, len) = (self.file.clone(), self.file.metadata()?.len());
        let start = move |index| len * u64::from(index) / u64::from(CHUNKS);
        let stream_id = self.chunks.register(peer, CHUNKS, move |index| {
            let body = Body::file_range(file.clone(), start(index)..start(index + 1));
            async { Ok(body) }
        })?;
        Ok(stream_id.to_string().into())
    }

    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        self.chunks.chunk(peer, chunk).await
    }

    async fn stream(&self, peer: &Client, name: &str) -> Result<Body, Failure> {
        self.files.stream(peer, name).await
    }

    async fn upload(&self, peer: &Client, _meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        let len = peer.transport().save(data, &self.inbox, |_| {}).await?;
        Ok(format!("stored {len} bytes").into())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os()
        .nth(1)
        .map_or(env::current_exe()?, PathBuf::from);
    let scratch = tempfile::tempdir()?;
    let [downloaded, uploaded] = ["down", "up"].map(|name| scratch.path().join(name));

    let files = FileServer::new();
    let stream_name = files.add_file(&path)?;
    let library = Library {
        file: File::open(&path)?.into(),
        chunks: ChunkStreams::new(),
        files,
        inbox: uploaded.clone(),
    };
    let transport = flintwire_tokio::transport(Config::default());
    let server = transport.listen("127.0.0.1:0", library).await?;
    let client = transport.connect(server.local_addr()).await?;
    println!("server    listening on {}", server.local_addr());

    let answer = client.rpc("hello, spark").await?;
    assert_eq!(answer, "HELLO, SPARK");
    println!(
        "rpc       \"hello, spark\" -> {:?}",
        str::from_utf8(&answer)?
    );

    // A call queues its request, so all of these are in flight before the first is awaited.
    let started = Instant::now();
    let stream_id = str::from_utf8(&client.rpc("open").await?)?.parse()?;
    let fetch = |index| client.fetch_chunk(ChunkId::new(stream_id, index as i32));
    let mut chunks = Vec::new();
    for chunk in Vec::from_iter((0..CHUNKS).map(fetch)) {
        chunks.push(chunk.await?);
    }
    println!("chunks    {CHUNKS} ranges of {}", path.display());
    compare(started.elapsed(), &chunks.concat(), &path)?;

    let started = Instant::now();
    let uri = FileUri::new(server.local_addr().into(), &stream_name);
    transport.download_file(&uri, &downloaded).await?;
    println!("download  {uri}");
    compare(started.elapsed(), &fs::read(downloaded)?, &path)?;

    let started = Instant::now();
    let answer = client
        .upload("a copy", Body::file(File::open(&path)?)?)
        .await?;
    println!(
        "upload    the server answers {:?}",
        str::from_utf8(&answer)?
    );
    compare(started.elapsed(), &fs::read(uploaded)?, &path)?;

    // A failure ends one request, and the connection carries on.
    let refusal = client.download("/files/absent").await.unwrap_err();
    assert_eq!(client.rpc("still there?").await?, "STILL THERE?");
    println!("failure   {refusal}");

    server.shutdown(Duration::from_secs(5)).await;
    println!("done      every check passed");
    Ok(())
}

fn compare(took: Duration, copy: &[u8], original: &Path) -> io::Result<()> {
    assert!(
        copy == fs::read(original)?,
        "the copy differs from the original"
    );
    println!(
        "          {} bytes in {took:.1?}, identical to the original",
        copy.len()
    );
    Ok(())
}
