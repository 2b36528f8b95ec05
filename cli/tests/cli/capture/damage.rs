//! Captures whose packets are repeated, reordered, missing or cut.

use fastrand::Rng;

use super::*;

/// Requests 0 to `count - 1`, each 40 bytes on the wire.
fn requests(count: i64) -> Vec<u8> {
    (0..count).flat_map(|id| request(id, &[0xaa; 19])).collect()
}

#[test]
fn repeats_overlaps_and_reordering_change_nothing() {
    let bytes = requests(50);
    let expected = Vec::from_iter((0..50).map(|id| id.to_string())).join(" ");
    for seed in 0..30 {
        let (mut rng, mut flow) = (Rng::with_seed(seed), Flow::new(1));
        let (mut ranges, mut end) = (Vec::new(), 0);
        while end < bytes.len() {
            let start = rng.usize(end.saturating_sub(30)..=end);
            end = bytes.len().min(end + rng.usize(1..100));
            ranges.extend(vec![start..end; rng.usize(1..3)]);
        }
        rng.shuffle(&mut ranges);
        let mut packets = flow.open();
        packets.extend(ranges.into_iter().map(|range| {
            let sequence = flow.next[CLIENT].wrapping_add(range.start as u32);
            flow.packet(CLIENT, sequence, &bytes[range], '.')
        }));
        assert_eq!(outline(&packets), expected, "seed {seed}");
    }
}

#[test]
fn every_kind_of_frame_is_found_mid_stream() {
    let vectors = include_str!("../../../../protocol/tests/vectors/transport.txt");
    let vectors = Vec::from_iter(vectors.lines().filter(|line| !line.starts_with('#')));
    // Small numbers, which are mostly zeros, as a header is.
    let debris = Vec::from_iter((1..3000_i64).flat_map(i64::to_be_bytes).chain([0xff]));
    for size in [7, 1448, 60_000] {
        let (mut packets, mut expected) = (Vec::new(), Vec::new());
        for (port, vector) in (1..).zip(&vectors) {
            let frame = hex::decode(vector.split('\t').nth(2).unwrap()).unwrap();
            // A frame that does not repeat its length is trusted only if its end is in sight.
            if size < 60_000 && [1, 8, 12].contains(&frame[8]) {
                continue;
            }
            let debris = &debris[debris.len().saturating_sub(3 * size)..];
            packets.extend(Flow::new(port).send_all(SERVER, &[debris, &frame].concat(), size));
            let name = vector
                .split_once("type=")
                .unwrap()
                .1
                .split([' ', '\t'])
                .next();
            expected.extend(["Note", name.unwrap()]);
        }
        let lines = decode(&pcap(&packets));
        assert_eq!(
            Vec::from_iter(lines.iter().map(|line| &line["type"])),
            expected
        );
    }
}

#[test]
fn a_long_chunk_is_found_mid_stream_if_its_request_was_seen() {
    let mut flow = Flow::new(1);
    let ask = Message::ChunkFetchRequest {
        chunk: ChunkId::new(7, 1),
    };
    let mut packets = vec![flow.send(CLIENT, &wire([ask]))];
    let chunks = [chunk(0, &[0; 5000]), chunk(1, &[0; 5000])].concat();
    packets.extend(flow.send_all(SERVER, &chunks[100..], 1448));
    assert_eq!(
        outline(&packets),
        "ChunkFetchRequest skipped ChunkFetchSuccess"
    );
}

#[test]
fn a_long_chunk_of_a_stream_with_a_random_id_needs_no_request() {
    let (chunk, body) = (
        ChunkId::new(535_141_758_289_704_512, 0),
        vec![0; 5000].into(),
    );
    let bytes = [
        vec![0; 100],
        wire([Message::ChunkFetchSuccess { chunk, body }]),
    ]
    .concat();
    let packets = Flow::new(1).send_all(SERVER, &bytes, 1448);
    assert_eq!(outline(&packets), "skipped ChunkFetchSuccess");
}

#[test]
fn a_lost_packet_costs_only_its_frames_and_keeps_the_times() {
    for is_acknowledged in [true, false] {
        let (mut flow, mut other) = (Flow::new(1), Flow::new(2));
        let mut packets = flow.open();
        packets.extend(flow.send_all(CLIENT, &requests(6), 60));
        packets.remove(3);
        packets.insert(4, other.send(CLIENT, &request(9, b"")));
        packets.extend(is_acknowledged.then(|| flow.send(SERVER, b"")));
        assert_eq!(outline(&packets), "0 gap 3 9 4 5");
        assert_eq!(decode(&pcap(&packets))[2]["time"], 1_700_010_000.003);
    }
}

#[test]
fn a_hole_that_nothing_settles_holds_up_a_pipe_only_for_a_while() {
    let mut flow = Flow::new(1);
    let mut packets = flow.open();
    packets.extend(flow.send_all(CLIENT, &requests(4100), 40).split_off(1));
    let mut child = flintwire(&["decode"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feeder = std::thread::spawn(move || (stdin.write_all(&pcap(&packets)), stdin));
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let lines = Vec::from_iter(lines.take(4101).map(Result::unwrap));
    assert!(lines[1].ends_with("[gap: 40 bytes were not captured]"));
    assert!(lines[4100].contains("request_id=4099"));
    drop(feeder.join());
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_gap_inside_data_is_crossed_and_marked() {
    let mut flow = Flow::new(1);
    let mut packets = flow.open();
    // The data holds frames, which must not be taken for the connection's own.
    let data = requests(10);
    packets.extend(flow.send_all(SERVER, &chunk(0, &data), 121));
    packets.push(flow.send(SERVER, &response(77, b"")));
    let cut = pcap_with(&packets, |header| header.snaplen = 40 + 61);
    packets.remove(3);
    assert_eq!(outline(&packets), "gap ChunkFetchSuccess 77");
    for (file, captured) in [(pcap(&packets), 100), (cut, 40)] {
        let lines = decode(&file);
        let [.., chunk, last] = &lines[..] else {
            panic!("{lines:?}");
        };
        assert_eq!(chunk["body"], hex::encode(&data[..captured]));
        assert!(chunk["truncated"] == true && last["request_id"] == 77);
    }
}

#[test]
fn a_fault_is_noted_and_the_next_frame_found() {
    let mut flow = Flow::new(1);
    let mut packets = flow.open();
    let too_large = b"\0\0\0\0\x7f\0\0\x15\x03\0\0\0\0\0\0\0\0\x7f\0\0\0";
    let bytes = [&request(1, b"")[..], too_large, &request(2, b"")].concat();
    packets.push(flow.send(CLIENT, &bytes));
    assert_eq!(outline(&packets), "1 fault skipped 2");
}

#[test]
fn ports_are_reused_and_late_repeats_ignored() {
    for flag in ['F', 'R'] {
        let mut flow = Flow::new(1);
        let mut packets = flow.open();
        let first = flow.send(CLIENT, &request(1, b""));
        packets.extend([first.clone(), flow.send(SERVER, &chunk(0, &[0; 50])[..40])]);
        packets.extend([flow.packet(SERVER, flow.next[SERVER], b"", flag), first]);
        flow.next = [5, 1 << 31];
        packets.extend(flow.open());
        packets.push(flow.send(CLIENT, &request(2, b"")));
        assert_eq!(outline(&packets), "1 ChunkFetchSuccess 2");
    }
}

#[test]
fn connections_beyond_the_memory_limit_are_forgotten_oldest_first() {
    let mut packets = vec![Flow::new(1).send(CLIENT, &request(1, &[0; 50])[..40])];
    for n in 0..70_000_u32 {
        let client = format!("10.1.{}.1:{}", n >> 15, n & 0x7fff);
        packets.push(Flow::between(&client, "10.0.0.2:7337").open().remove(0));
    }
    packets.push(Flow::new(2).send(CLIENT, &request(2, b"")));
    assert_eq!(outline(&packets), "forgotten fault 2");
}

#[test]
fn no_damage_makes_it_panic() {
    let mut flow = Flow::new(1);
    let mut packets = flow.open();
    packets.extend(flow.send_all(CLIENT, &[requests(3), request(4, ENVELOPE)].concat(), 50));
    packets.extend(flow.send_all(SERVER, &chunk(0, &requests(2)), 50));
    let files = [pcap(&packets), pcapng(&packets, DataLink::ETHERNET)];
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut file = files[seed as usize % 2].clone();
        for _ in 0..4 {
            let at = rng.usize(4..file.len());
            file[at] = rng.u8(..);
        }
        let output = run_with_input(&["decode", "--json"], &file);
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "seed {seed}: {output:?}"
        );
        assert!(
            stdout(&output)
                .lines()
                .all(|line| line.parse::<Value>().is_ok())
        );
    }
}
