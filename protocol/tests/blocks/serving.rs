//! The checks on block requests, and the one budget for the streams of all connections.

use std::net::Ipv4Addr;

use flintwire_protocol::blocks::*;
use flintwire_protocol::bytes::Bytes;
use flintwire_protocol::wire::ChunkId;

fn request(maps: usize, partitions: usize) -> Bytes {
    request_of("app", maps, partitions)
}

fn request_of(app_id: &str, maps: usize, partitions: usize) -> Bytes {
    let request = BlockMessage::FetchShuffleBlocks {
        app_id: app_id.into(),
        exec_id: "1".into(),
        shuffle_id: 0,
        map_ids: vec![0; maps],
        reduce_ids: vec![vec![0; partitions]; maps],
        batch_fetch_enabled: false,
    };
    request.to_bytes()
}

fn open(
    server: &mut BlockServer<u8>,
    (host, connection): (u8, u8),
    body: &[u8],
) -> Result<i64, Refusal> {
    let BlockCommand::Open(stream) = BlockCommand::decode(body, None)? else {
        panic!()
    };
    let owner = StreamOwner::new(connection, Some(Ipv4Addr::new(10, 0, 0, host).into()));
    match server.open(owner, stream)? {
        BlockMessage::StreamHandle { stream_id, .. } => Ok(stream_id),
        other => panic!("{other:?}"),
    }
}

#[test]
fn thirty_connections_that_open_two_million_blocks_each_share_the_budget() {
    let (body, mut server) = (
        request(1, 2_000_000),
        BlockServer::new(Default::default(), 0),
    );
    let used = allocation_counter::measure(|| {
        for connection in 0..30 {
            let opened = open(&mut server, (connection, connection), &body);
            assert!(opened.err().is_none_or(|refusal| refusal.is_overload()));
        }
    });
    assert!((56 << 20..80 << 20).contains(&used.bytes_max), "{used:?}");
    assert!(server.streams().memory() <= 64 << 20);
    open(&mut server, (99, 99), &request(1000, 1)).unwrap();
}

#[test]
fn a_request_takes_little_more_memory_than_its_bytes() {
    let body = request(100_000, 1);
    let used = allocation_counter::measure(|| drop(BlockCommand::decode(&body, None).unwrap()));
    assert!(
        used.bytes_max < 2 * body.len() as u64 && used.count_total < 100,
        "{used:?}"
    );
}

#[test]
fn the_host_that_holds_the_most_gives_way_and_is_never_told_no() {
    let mut server = BlockServer::new(StreamLimits::default().max_memory(100_000), 0);
    let (large, small) = (request(1, 8000), request(1, 2000));
    let first = open(&mut server, (1, 1), &request(1, 8100)).unwrap();
    let second = open(&mut server, (1, 2), &large).unwrap();
    open(&mut server, (1, 3), &large).unwrap();
    assert!(
        open(&mut server, (1, 4), &request(1, 9000))
            .unwrap_err()
            .is_overload()
    );

    let modest = open(&mut server, (2, 5), &small).unwrap();
    assert_eq!(server.streams().evictions(), 1);
    let mut ask = |connection, stream| server.handle_chunk(&connection, ChunkId::new(stream, 0));
    assert!(ask(1, first).unwrap_err().is_overload());
    assert_eq!(
        ask(2, modest).unwrap_err(),
        Refusal::OtherConnection(modest)
    );
    assert!(ask(2, second).is_ok() && ask(5, modest).is_ok());

    (1..=5).for_each(|connection| server.handle_close(&connection));
    assert_eq!(
        (server.streams().memory(), server.streams().open_streams()),
        (0, 0)
    );
}

#[test]
fn an_application_on_many_hosts_gives_way_to_one_on_a_single_host() {
    let mut server = BlockServer::new(StreamLimits::default().max_memory(100_000), 0);
    let wide = request_of("wide", 1, 1000);
    assert!((1..50).any(|host| open(&mut server, (host, host), &wide).is_err()));

    let narrow = open(&mut server, (99, 99), &request_of("narrow", 1, 8000)).unwrap();
    (50..99).for_each(|host| drop(open(&mut server, (host, host), &wide)));
    assert!(server.handle_chunk(&99, ChunkId::new(narrow, 0)).is_ok());
}

#[test]
fn a_client_reaches_its_own_application_alone() {
    let body = request(1, 1);
    assert!(BlockCommand::decode(&body, Some("app")).is_ok());
    let refusal = BlockCommand::decode(&body, Some("other")).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "Client for other not authorized for application app."
    );
}

#[test]
fn an_executor_with_no_directories_is_acknowledged_as_by_spark() {
    let message = BlockMessage::RegisterExecutor {
        app_id: "app".into(),
        exec_id: "1".into(),
        local_dirs: Vec::new(),
        sub_dirs_per_local_dir: 0,
        shuffle_manager: String::new(),
    };
    let decode = |client| BlockCommand::decode(&message.to_bytes(), Some(client));
    assert!(matches!(decode("app"), Ok(BlockCommand::Acknowledge)));
    assert!(decode("other").is_err());
}

#[test]
fn a_request_that_is_cut_short_is_refused_as_its_message_would_be() {
    let body = request(2, 2);
    for len in 0..body.len() {
        let expected = BlockMessage::decode(&body[..len]).unwrap_err();
        assert_eq!(
            BlockCommand::decode(&body[..len], None).unwrap_err(),
            expected.into()
        );
    }
}
