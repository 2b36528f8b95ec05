use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::wire::{ChunkId, Message};
use serde_json::{Value, json};

use crate::support::*;

fn hi() -> Message {
    Message::OneWayMessage { body: "hi".into() }
}

fn stream(byte_count: u64) -> Message {
    Message::StreamResponse {
        stream_name: "s".into(),
        byte_count,
    }
}

fn objects(listing: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    listing.lines().map(parse).collect()
}

fn golden_field(field: &str) -> (&str, Value) {
    let (name, text) = field.split_once('=').unwrap();
    let value = match name {
        "type" | "body" | "meta" | "data" => json!(text),
        "stream_name" | "error" | "app_id" => {
            json!(String::from_utf8(hex::decode(text).unwrap()).unwrap())
        }
        _ => json!(text.parse::<i64>().unwrap()),
    };
    (name, value)
}

#[test]
fn every_golden_vector_gives_exactly_its_fields() {
    let vectors = include_str!("../../../protocol/tests/vectors/transport.txt");
    let (mut input, mut expected) = (Vec::new(), Vec::new());
    for line in vectors.lines().filter(|line| !line.starts_with('#')) {
        let columns: Vec<_> = line.split('\t').collect();
        expected.push(Value::from_iter(columns[1].split(' ').map(golden_field)));
        input.extend(hex::decode(columns[2]).unwrap());
    }
    assert_eq!(expected.len(), 47);
    let output = run_with_input(&["decode", "--json"], &input);
    assert_eq!(objects(success(&output)), expected);
}

#[test]
fn the_readable_list_has_offsets_and_short_previews() {
    let chunk = Message::ChunkFetchSuccess {
        chunk: ChunkId::new(7, 0),
        body: vec![0xab; 100_000].into(),
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let input = [wire([hi(), chunk, stream(3)]), b"a\"\n".into()].concat();
    std::fs::write(&file, input).unwrap();
    let output = run(&["decode", file.path().to_str().unwrap()]);
    let head = "ab".repeat(32);
    assert_eq!(
        Vec::from_iter(success(&output).lines()),
        [
            r#"       0  OneWayMessage body="hi""#,
            &format!(
                "      15  ChunkFetchSuccess stream_id=7 chunk_index=0 body={head}... (100000 bytes)"
            ),
            r#"  100036  StreamResponse stream_name="s" byte_count=3 data="a\"\n""#,
        ]
    );
}

#[test]
fn a_peers_text_stays_text() {
    let stream_name = "\x1b[2J\n\u{9b}\u{202e}é";
    let input = wire([Message::StreamRequest {
        stream_name: stream_name.into(),
    }]);
    for args in [&["decode"][..], &["decode", "--json"]] {
        let output = run_with_input(args, &input);
        assert!(success(&output).contains(r#""\u001b[2J\n\u009b\u202eé""#));
    }
}

#[test]
fn a_fault_comes_after_what_precedes_it_and_gives_its_offset() {
    for (tail, cause) in [
        (&b"\0\0\0\0\0\0\0\x09\x63"[..], "unknown message type 99"),
        (b"GET / HTTP/1.1\r\n", "HTTP"),
        (b"\0\0\0\0\0\0\0\x20\x03\0", "ends inside a frame"),
        (b"\0\0\0\0\x7f\0\0\0\x03", "exceeds the limit"),
    ] {
        let input = [&wire([hi()]), tail].concat();
        let output = run_with_input(&["decode", "--json", "-"], &input);
        assert_failure(&output, 1, cause);
        assert_failure(&output, 1, "byte offset 15");
        let before = json!({"type": "OneWayMessage", "body": "6869"});
        assert_eq!(objects(stdout(&output)), [before]);
    }
}

#[test]
fn a_line_cut_in_its_data_is_still_json() {
    let input = [wire([stream(5)]), b"ab".into()].concat();
    let output = run_with_input(&["decode", "--json"], &input);
    assert_failure(&output, 1, "3 bytes of data are missing");
    let cut = json!({
        "type": "StreamResponse", "stream_name": "s", "byte_count": 5,
        "data": "6162", "truncated": true,
    });
    assert_eq!(objects(stdout(&output)), [cut]);

    let output = run_with_input(&["decode"], &input);
    assert!(stdout(&output).ends_with("data=\"ab\"... (truncated after 2 of 5 bytes)\n"));
}

#[test]
fn lists_a_live_input_and_stops_quietly_when_the_reader_leaves() {
    let mut command = flintwire(&["decode"]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(&wire([hi()])).unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    assert!(first.unwrap().unwrap().contains("OneWayMessage"));

    while stdin.write_all(&wire([hi()])).is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]));
}

#[test]
fn the_frame_limit_can_be_moved() {
    let output = run_with_input(&["decode", "--max-frame", "14"], &wire([hi()]));
    assert_failure(&output, 1, "15 bytes exceeds the limit of 14");
}

#[test]
fn empty_input_is_no_fault_but_a_missing_file_is() {
    assert_eq!(success(&run_with_input(&["decode"], b"")), "");
    assert_failure(&run(&["decode", "no\nfile"]), 1, r"cannot open no\nfile: ");
    assert_failure(&run(&["decode", "--jsno"]), 2, "'--json'");
}

#[test]
fn blocks_shows_the_block_message_in_each_body() {
    let answer = |body: &'static [u8]| Message::RpcResponse {
        request_id: 1,
        body: body.into(),
    };
    let input = wire([answer(b"\x08\0\0\0\x03"), answer(b""), answer(b"\x63")]);
    let output = run_with_input(&["decode", "--blocks", "--json"], &input);
    let listed = objects(success(&output));
    assert_eq!(
        listed[0]["block"],
        json!({"type": "BlocksRemoved", "numRemovedBlocks": 3})
    );
    assert_eq!(
        listed[1],
        json!({"type": "RpcResponse", "request_id": 1, "body": ""})
    );
    assert_eq!(listed[2]["block_error"], "Unknown message type: 99");
}

#[test]
fn envelopes_shows_the_endpoint_and_the_content() {
    let one_way = |body: &'static [u8]| Message::OneWayMessage { body: body.into() };
    let input = wire([
        one_way(b"\0\x01\0\x01h\0\0\0\x07\0\x04echo\xac\xed\0\x05\x74\0\x02hi"),
        one_way(b"\0\0\0\x01e\xf1\x17\0\x01\x81\xa3Add\x02"),
        one_way(b"\x01"),
        Message::RpcResponse {
            request_id: 1,
            body: b"\xac\xed\0\x05\x79"[..].into(),
        },
    ]);
    let output = run_with_input(&["decode", "--envelopes", "--json"], &input);
    let listed = objects(success(&output));
    assert_eq!(
        listed[0]["envelope"],
        json!({"sender": null, "receiver": "h:7", "endpoint": "echo"})
    );
    assert_eq!(listed[0]["content"], "hi");
    assert_eq!(listed[1]["content"], json!({"Add": 2}));
    assert_eq!(
        listed[2]["envelope_error"],
        "invalid RPC envelope: the sender's address is cut short"
    );
    assert_eq!(
        listed[3]["content_error"],
        "invalid Java value: a reset of the handles is not supported"
    );
}

/// The most memory that `decode` has used, once it has listed `body` as an RPC's answer.
fn peak_memory(args: &[&str], body: Vec<u8>) -> usize {
    let mut command = flintwire(&["decode", "--blocks", "--envelopes"]);
    let mut child = command.args(args).stdin(Stdio::piped()).spawn().unwrap();
    let (request_id, body) = (1, body.into());
    let input = wire([Message::RpcResponse { request_id, body }]);
    // The input stays open, so the process can still be examined after it has printed.
    child.stdin.as_mut().unwrap().write_all(&input).unwrap();
    let mut line = String::new();
    let mut listing = BufReader::new(child.stdout.take().unwrap());
    listing.read_line(&mut line).unwrap();
    assert!(line.contains("block") || line.contains("content"));
    assert!(!line.contains("_error"));
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    assert!(child.wait().unwrap().success());
    let kib = status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next();
    kib.unwrap().parse::<usize>().unwrap() << 10
}

#[test]
#[cfg(target_os = "linux")]
fn a_message_that_is_long_in_json_is_not_held_as_json() {
    const MIB: usize = 1 << 20;
    let every_other_map = BlockMessage::MergeStatuses {
        shuffle_id: 0,
        shuffle_merge_id: 0,
        bitmaps: vec![(0..1 << 20).step_by(2).collect()],
        reduce_ids: vec![0],
        sizes: vec![1],
    };
    let small_numbers = [&b"\xf1\x17\0\x01\xdd\0\x10\0\0"[..], &[7; MIB]].concat();
    let baseline = peak_memory(&[], b"\x08\0\0\0\x03".into());
    for body in [every_other_map.to_bytes().to_vec(), small_numbers] {
        for args in [&[][..], &["--json"]] {
            let peak = peak_memory(args, body.clone());
            assert!(peak < baseline + 4 * MIB + 4 * body.len(), "{peak}");
        }
    }
}
