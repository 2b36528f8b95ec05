//! `decode` on packet captures. The live tests give it a real job's.

mod damage;
mod tap;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::rpc::{JavaObject, JavaValue, Payload};
use flintwire_protocol::wire::{ChunkId, Message};
use pcap_file::pcap::PcapTsResolution;
use pcap_file::{DataLink, Endianness};
use serde_json::{Value, json};

use self::tap::*;
use crate::support::*;

fn decode(capture: &[u8]) -> Vec<Value> {
    let output = run_with_input(&["decode", "--json"], capture);
    let lines = success(&output).lines();
    let lines: Vec<Value> = lines.map(|line| line.parse().unwrap()).collect();
    assert!(lines.is_sorted_by_key(|line| line["time"].as_f64().unwrap()));
    lines
}

/// Each line's request id, or else its kind of note, or else its type.
fn outline(packets: &[Vec<u8>]) -> String {
    let word = |line: &Value| {
        let word = ["request_id", "kind", "type"]
            .iter()
            .find_map(|key| line.get(key));
        word.unwrap().to_string().replace('"', "")
    };
    Vec::from_iter(decode(&pcap(packets)).iter().map(word)).join(" ")
}

fn request(request_id: i64, body: &[u8]) -> Vec<u8> {
    let body = body.to_vec().into();
    wire([Message::RpcRequest { request_id, body }])
}

fn response(request_id: i64, body: &[u8]) -> Vec<u8> {
    let body = body.to_vec().into();
    wire([Message::RpcResponse { request_id, body }])
}

fn chunk(index: i32, body: &[u8]) -> Vec<u8> {
    let (chunk, body) = (ChunkId::new(7, index), body.to_vec().into());
    wire([Message::ChunkFetchSuccess { chunk, body }])
}

fn exchange(mut flow: Flow) -> Vec<Vec<u8>> {
    let mut packets = flow.open();
    packets.push(flow.send(CLIENT, &request(1, b"hi")));
    packets.extend(flow.send_all(SERVER, &response(1, b"ho"), 20));
    packets
}

#[test]
fn every_format_link_and_kind_of_address_gives_the_same_lines() {
    for (client, server) in [
        ("10.0.0.1:50000", "10.0.0.2:7337"),
        ("[::2]:50000", "[::1]:7337"),
    ] {
        let expected = [
            json!({"type": "RpcRequest", "request_id": 1, "body": "6869",
                "time": 1_700_010_000.002, "from": client, "to": server}),
            json!({"type": "RpcResponse", "request_id": 1, "body": "686f",
                "time": 1_700_010_000.004, "from": server, "to": client, "latency_us": 2000}),
        ];
        let packets = exchange(Flow::between(client, server));
        use DataLink::*;
        for link in [ETHERNET, NULL, RAW, LINUX_SLL, LINUX_SLL2] {
            assert_eq!(
                decode(&pcap_with(&packets, |h| h.datalink = link)),
                expected
            );
            assert_eq!(decode(&pcapng(&packets, link)), expected, "{link:?}");
        }
        for order in [Endianness::Big, Endianness::Little] {
            for unit in [PcapTsResolution::MicroSecond, PcapTsResolution::NanoSecond] {
                let file = pcap_with(&packets, |h| {
                    (h.endianness, h.ts_resolution) = (order, unit)
                });
                assert_eq!(decode(&file), expected);
            }
        }
    }
}

#[test]
fn long_transfers_that_overlap_are_each_one_line_with_a_latency() {
    let (mut first, mut second) = (Flow::new(1), Flow::new(2));
    let mut packets = [first.open(), second.open()].concat();
    let (chunk_id, stream_name) = (ChunkId::new(7, 0), String::from("s"));
    let ask = Message::StreamRequest {
        stream_name: stream_name.clone(),
    };
    packets.push(first.send(
        CLIENT,
        &wire([Message::ChunkFetchRequest { chunk: chunk_id }]),
    ));
    packets.push(second.send(CLIENT, &wire([ask.clone(), ask])));
    let data = Vec::from_iter((0..1_000_000).map(|n| (n % 251) as u8));
    let header = Message::StreamResponse {
        stream_name,
        byte_count: 1_000_000,
    };
    let stream = second.send_all(SERVER, &[wire([header]), data.clone()].concat(), 60_000);
    let chunk = first.send_all(SERVER, &chunk(0, &data), 60_000);
    packets.extend(stream.into_iter().zip(chunk).flat_map(<[_; 2]>::from));

    let lines = decode(&pcap(&packets));
    assert_eq!(lines.len(), 5);
    assert!(lines[3]["data"] == hex::encode(&data) && lines[4]["body"] == hex::encode(&data));
    assert_eq!(
        [&lines[3]["latency_us"], &lines[4]["latency_us"]],
        [33_000, 35_000]
    );
}

const ENVELOPE: &[u8] = b"\0\0\0\x04echo\xac\xed\0\x05\x74\0\x02hi";

#[test]
fn envelopes_and_block_messages_are_told_apart() {
    let open = BlockMessage::OpenBlocks {
        app_id: "app".into(),
        exec_id: "0".into(),
        block_ids: Vec::new(),
    };
    let frames = [
        request(1, ENVELOPE),
        request(2, &open.to_bytes()),
        request(3, &[0; 64]),
        response(1, &ENVELOPE[8..]),
        response(2, b"\x08\0\0\0\x03"),
    ];
    let frames = frames.concat();
    let captured = pcap(&[Flow::new(1).send(CLIENT, &frames)]);
    for input in [captured, frames] {
        let output = run_with_input(&["decode", "--json", "--blocks", "--envelopes"], &input);
        let meanings = success(&output).lines().map(|line| {
            let names = ["\"envelope\"", "\"content\"", "\"block\"", "_error"];
            String::from_iter(names.into_iter().filter(|name| line.contains(name))).replace('"', "")
        });
        assert_eq!(
            Vec::from_iter(meanings),
            ["envelopecontent", "block", "", "content", "block"]
        );
    }
}

#[test]
fn text_lines_say_what_a_message_is_and_fit() {
    let mut flow = Flow::new(50000);
    let error = "\x1b[2J\n宽".repeat(100);
    let packets = [
        flow.send(CLIENT, &request(1, ENVELOPE)),
        flow.send(SERVER, &response(1, b"\x08\0\0\0\x03")),
        flow.send(SERVER, &chunk(0, &[0; 5000])),
        flow.send(
            SERVER,
            &wire([Message::RpcFailure {
                request_id: 2,
                error,
            }]),
        ),
    ];
    let output = run_with_input(&["decode"], &pcap(&packets));
    let lines = Vec::from_iter(success(&output).lines());
    assert_eq!(
        lines[..4],
        [
            "01:00:00.000000 connection 10.0.0.1:50000 > 10.0.0.2:7337",
            "01:00:00.000000 50000 > 7337  RpcRequest echo: \"hi\"",
            "01:00:00.001000  7337 > 50000 RpcResponse 1.000ms BlocksRemoved(numRemovedBlocks=3)",
            "01:00:00.002000  7337 > 50000 ChunkFetchSuccess 5000 bytes stream_id=7 chunk_index=0",
        ]
    );
    assert!(lines[4].ends_with("...") && lines[4].chars().count() <= 120);
    assert!(lines.len() == 5 && !lines[4].contains('\x1b'));

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pcap(&packets)).unwrap();
    let screen = on_terminal(flintwire(&["decode"]).arg(file.path()), 60);
    assert_eq!(
        screen.lines().map(|line| line.chars().count()).max(),
        Some(60)
    );
}

fn reply_as_text(body: &[u8]) -> String {
    let capture = pcap(&[Flow::new(1).send(SERVER, &response(1, body))]);
    let output = run_with_input(&["decode"], &capture);
    let (_, text) = success(&output).split_once("RpcResponse ").unwrap();
    text.trim_end().into()
}

#[test]
fn a_jvm_value_is_shown_briefly() {
    let value = JavaObject::new("a.B$C")
        .field("a", JavaValue::seq(0..9))
        .field("b", JavaValue::map([("k", JavaValue::seq([1, 2]))]))
        .field(
            "c",
            JavaValue::option(Some(JavaValue::case_object("a.Stop"))),
        )
        .field("d", JavaValue::seq(0..0))
        .field("e", vec![0_u8; 9]);
    assert_eq!(
        reply_as_text(&java_bytes(value.into())),
        r#"C(a=[9 numbers], b={"k": [1, 2]}, c=Stop, d=[], e=[9 bytes])"#
    );
    let its_own_cause =
        b"\xac\xed\0\x05sr\0\x01E12345678\x02\0\x01L\0\x05causet\0\x03LE;xpq\0\x7e\0\x02";
    assert_eq!(reply_as_text(its_own_cause), "E()");
}

fn java_bytes(value: JavaValue) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(&Default::default(), &mut bytes).unwrap();
    bytes
}

#[test]
fn a_typed_message_may_hold_bytes_and_numbers_as_keys() {
    let body = b"\xf1\x17\0\x01\x81\x07\xc4\x02\x01\x02";
    assert_eq!(reply_as_text(body), r#"{"7":[1,2]}"#);
    let array_as_key = b"\xf1\x17\0\x01\x81\x90\x01";
    let frames = [response(1, body), response(2, array_as_key)].concat();
    let lines = decode(&pcap(&[Flow::new(1).send(SERVER, &frames)]));
    assert_eq!(lines[0]["content"], json!({"7": [1, 2]}));
    assert_eq!(lines[1]["content_error"], "key must be a string");
}

#[test]
fn a_large_byte_array_takes_little_more_memory_than_its_size() {
    let reply = response(1, &java_bytes(vec![7_u8; 8 << 20].into()));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pcap(&Flow::new(1).send_all(SERVER, &reply, 60_000))).unwrap();
    for (flag, expected) in [("", "[8388608 bytes]"), ("--json", r#""content":[7,7,"#)] {
        let script = format!(r#"ulimit -d 131072 && exec "$0" decode "$1" {flag}"#);
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_flintwire")]);
        assert!(success(&command.arg(file.path()).output().unwrap()).contains(expected));
    }
}

#[test]
fn an_encrypted_connection_is_named_once() {
    let ciphertext = Vec::from_iter((0..5000_u32).map(|n| (n * n % 251) as u8 | 1));
    let record = [b"\x17\x03\x03\x13\x88", &ciphertext[..]].concat();
    let conversation = |is_opened: bool, steps: &[&[u8]]| {
        let mut flow = Flow::new(1);
        let mut packets = if is_opened { flow.open() } else { Vec::new() };
        packets.extend(
            (0..)
                .zip(steps)
                .map(|(turn, step)| flow.send(turn % 2, step)),
        );
        packets
    };
    let aes = b"\xfb\0\0\0\x03app";
    let accepted = [response(1, aes), ciphertext.clone()].concat();
    let sasl = |qop: &str| {
        request(
            2,
            &[b"\xea\0\0\0\x03app\0\0\0\x09qop=", qop.as_bytes()].concat(),
        )
    };
    let proof = response(2, b"rspauth=00");
    for (is_opened, steps, expected) in [
        (
            true,
            &[&b"\x16\x03\x01\0\x04hello"[..], &record][..],
            "encrypted",
        ),
        (false, &[&ciphertext, &record, &record], "encrypted"),
        (
            true,
            &[&request(1, aes), &accepted, &ciphertext],
            "1 1 encrypted",
        ),
        (
            true,
            &[&sasl("auth-conf"), &proof, &ciphertext],
            "2 2 encrypted",
        ),
        (true, &[&sasl("auth"), &proof, &request(3, b"")], "2 2 3"),
        (false, &[&ciphertext], "no_frames"),
        (
            true,
            &[b"GET / HTTP/1.1\r\n", b"HTTP/1.1 200 OK\r\n"],
            "foreign",
        ),
    ] {
        assert_eq!(outline(&conversation(is_opened, steps)), expected);
    }
}

#[test]
fn a_pipe_is_listed_as_it_arrives() {
    let mut child = flintwire(&["decode"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(&pcap(&exchange(Flow::new(1)))).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(
        lines
            .nth(2)
            .unwrap()
            .unwrap()
            .contains("RpcResponse 2.000ms")
    );
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_file_that_cannot_be_read_to_its_end_says_why() {
    let packets = exchange(Flow::new(1));
    for file in [pcap(&packets), pcapng(&packets, DataLink::RAW)] {
        let output = run_with_input(&["decode"], &file[..file.len() - 1]);
        assert_failure(&output, 1, "cut short");
        assert!(stdout(&output).contains("RpcRequest"));
        assert_failure(&run_with_input(&["decode"], &file[..10]), 1, "cut short");
    }
    let radio = DataLink::IEEE802_11;
    for file in [
        pcap_with(&packets, |h| h.datalink = radio),
        pcapng(&packets, radio),
    ] {
        assert_failure(&run_with_input(&["decode"], &file), 1, "IEEE802_11");
    }
    assert_failure(&run_with_input(&["decode"], b"\x1f\x8b\x08\0"), 1, "zcat");
}
