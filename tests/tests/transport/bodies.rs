//! Data from memory, files and readers, and what happens when a source or a sink gives out.

use std::fs::File;
use std::io;
use std::sync::Arc;

use flintwire_runtime::{Body, ChunkId, Config, ConnectionError, Error, Failure};
use flintwire_tests::{Adapter, Files, assert_refused, on_each_adapter, on_each_pair};
use futures::io::Cursor;
use futures::{AsyncReadExt, StreamExt, stream};

use crate::support::{MIB, Pair, body_of, fed_body, quiet_panic, read};

on_each_pair!(every_source_arrives_intact);

on_each_adapter!(
    a_file_that_is_not_cached_arrives_intact,
    a_download_is_an_async_reader,
    data_is_delivered_as_it_comes,
    a_short_file_fails_only_its_own_request,
    an_unreadable_file_fails_only_its_own_request,
    a_file_that_shrinks_midway_never_passes_for_whole,
    a_reader_that_gives_out_closes_the_connection,
    an_upload_can_be_refused_midway,
    an_upload_cut_short_fails_in_its_handler,
);

const CHUNK: ChunkId = ChunkId::new(7, 0);
const LARGE: usize = Files::SAMPLES[2].1;

/// Sends a body as a chunk, a stream and an upload.
async fn assert_arrives(pair: &mut Pair, body: impl Fn() -> Body, expected: &[u8]) {
    let len = expected.len();
    let chunk = pair.client.fetch_chunk(CHUNK);
    pair.calls.chunk(CHUNK).await.ok(body());
    assert!(chunk.await.unwrap() == expected, "a chunk of {len}");

    let stream = pair.client.download("");
    pair.calls.stream("").await.ok(body());
    let data = stream.await.unwrap();
    assert_eq!(data.len(), len as u64);
    assert!(read(data).await == expected, "a stream of {len}");

    let upload = pair.client.upload("", body());
    let (data, reply) = pair.calls.upload().await;
    assert!(read(data).await == expected, "an upload of {len}");
    reply.ok("stored");
    assert_eq!(upload.await.unwrap(), "stored");
}

fn large_file(files: &Files) -> Arc<File> {
    let mut options = File::options();
    let file = options.read(true).write(true).open(files.join("large"));
    file.unwrap().into()
}

async fn every_source_arrives_intact(client: Adapter, server: Adapter) {
    let (files, content) = (Files::samples(), Files::sample(LARGE));
    let file = large_file(&files);
    for sendfile in [true, false] {
        // Small socket buffers make most writes partial.
        let config = Config::default().socket_send_buffer(Some(100_000));
        let pair = &mut Pair::configured(client, server, config.sendfile(sendfile)).await;
        // Either side of the sizes at which the way of sending changes.
        for len in [0, 1, 8191, 8192, 65_536, 65_537, 262_145, 2 * MIB + 1] {
            let (range, expected) = (13..13 + len as u64, &content[13..13 + len]);
            let reader = || Cursor::new(content[13..14 + len].to_vec());
            assert_arrives(pair, || expected.to_vec().into(), expected).await;
            assert_arrives(pair, || Body::reader(reader(), len as u64), expected).await;
            let from_file = || Body::file_range(file.clone(), range.clone());
            assert_arrives(pair, from_file, expected).await;
        }
    }
}

async fn a_file_that_is_not_cached_arrives_intact(adapter: Adapter) {
    let (files, content) = (Files::samples(), Files::sample(LARGE));
    let file = large_file(&files);
    file.sync_all().unwrap();
    let pair = &mut Pair::new(adapter, adapter).await;
    for len in [5000, LARGE] {
        let evicted = || {
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
            Body::file_range(file.clone(), 0..len as u64)
        };
        assert_arrives(pair, evicted, &content[..len]).await;
    }
}

async fn a_download_is_an_async_reader(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let download = pair.client.download("");
    pair.calls.stream("").await.ok(Files::sample(LARGE));
    let mut data = download.await.unwrap();
    let mut copy = vec![0; 3];
    data.read_exact(&mut copy).await.unwrap();
    copy.extend(data.next().await.unwrap().unwrap());
    data.read_to_end(&mut copy).await.unwrap();
    assert!(copy == Files::sample(LARGE));
}

async fn data_is_delivered_as_it_comes(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let (source, body) = fed_body(2);
    let chunk = pair.client.download_chunk(CHUNK);
    pair.calls.chunk(CHUNK).await.ok(body);
    let mut data = chunk.await.unwrap();
    for piece in ["a", "b"] {
        source.unbounded_send(piece).unwrap();
        assert_eq!(data.next_piece().await, Ok(Some(piece.into())));
    }
    assert_eq!(data.next_piece().await, Ok(None));
}

/// Checks that a body fails as a stream and as an upload before any of it is sent.
async fn assert_fails_alone(pair: &mut Pair, body: impl Fn() -> Body, cause: &str) {
    let stream = pair.client.download("");
    pair.calls.stream("").await.ok(body());
    assert_refused(stream.await, cause);
    let upload = pair.client.upload("", body()).await;
    assert!(matches!(upload, Err(Error::File(_))), "{upload:?}");
    pair.assert_usable().await;
}

async fn a_short_file_fails_only_its_own_request(adapter: Adapter) {
    let file = large_file(&Files::samples());
    let pair = &mut Pair::new(adapter, adapter).await;
    let end = LARGE as u64 + 1;
    for range in [end - 10..end, 0..end, u64::MAX - 10..u64::MAX, 1..u64::MAX] {
        let body = || Body::file_range(file.clone(), range.clone());
        assert_fails_alone(pair, body, "too short").await;
    }
}

async fn an_unreadable_file_fails_only_its_own_request(adapter: Adapter) {
    let files = Files::samples();
    let pair = &mut Pair::new(adapter, adapter).await;
    let write_only = File::options().write(true).open(files.join("large"));
    let write_only = Arc::new(write_only.unwrap());
    for len in [10, LARGE as u64] {
        let body = || Body::file_range(write_only.clone(), 0..len);
        assert_fails_alone(pair, body, "").await;
    }
}

async fn a_file_that_shrinks_midway_never_passes_for_whole(adapter: Adapter) {
    for sendfile in [true, false] {
        let config = Config::default().sendfile(sendfile);
        let mut pair = Pair::configured(adapter, adapter, config).await;
        let file = Arc::new(tempfile::tempfile().unwrap());
        file.set_len(1 << 30).unwrap();
        let download = pair.client.download("");
        let body = Body::file(file.clone()).unwrap();
        pair.calls.stream("").await.ok(body);

        let data = download.await.unwrap();
        file.set_len(0).unwrap();
        let outcome = data.read_all(usize::MAX).await.map(drop);
        assert_eq!(outcome, Err(ConnectionError::Truncated.into()));
        let cause = pair.calls.disconnected().await;
        assert!(matches!(cause, ConnectionError::Payload(_)), "{cause}");
    }
}

async fn a_reader_that_gives_out_closes_the_connection(adapter: Adapter) {
    let start = || stream::iter([Ok("some")]);
    let failing = start().chain(stream::iter([Err(io::Error::other("broken"))]));
    let panicking = start().chain(stream::poll_fn(|_| quiet_panic()));
    for (body, cause) in [
        (body_of(start(), 10), "ended 6 bytes early"),
        (body_of(failing, 10), "broken"),
        (body_of(panicking, 10), "panicked"),
    ] {
        let mut pair = Pair::new(adapter, adapter).await;
        let download = pair.client.download("");
        pair.calls.stream("").await.ok(body);
        let mut data = download.await.unwrap();
        let error = data.read_to_end(&mut Vec::new()).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        assert!(data.next_piece().await.is_err(), "the error must stay");
        let reported = pair.calls.disconnected().await.to_string();
        assert!(reported.contains(cause), "{reported}");
    }
}

async fn an_upload_can_be_refused_midway(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let (source, body) = fed_body(4);
    let upload = pair.client.upload("", body);
    let (mut data, reply) = pair.calls.upload().await;
    reply.end(Err(Failure::new("no room")));
    assert_refused(upload.await, "no room");
    assert_eq!(data.next_piece().await, Err(Error::Discarded));

    source.unbounded_send("rest").unwrap();
    pair.assert_usable().await;
}

async fn an_upload_cut_short_fails_in_its_handler(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let (_source, body) = fed_body(4);
    let upload = pair.client.upload("", body);
    let (mut data, _reply) = pair.calls.upload().await;
    pair.client.close();
    assert_eq!(upload.await, Err(ConnectionError::LocallyClosed.into()));
    let cut = Error::from(ConnectionError::Truncated);
    assert_eq!(data.next().await, Some(Err(cut.clone())));
    assert_eq!(data.next().await, None);
    assert_eq!(data.next_piece().await, Err(cut));
}
