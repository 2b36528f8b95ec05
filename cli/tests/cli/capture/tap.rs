//! Makes captures packet by packet.

use std::net::SocketAddr;
use std::time::Duration;

use etherparse::PacketBuilder;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

pub(super) const CLIENT: usize = 0;
pub(super) const SERVER: usize = 1;

/// 01:00:00 UTC on some day. Packets follow it a millisecond apart.
pub(super) const START: Duration = Duration::from_secs(1_700_010_000);

/// One TCP connection, which yields IP packets.
pub(super) struct Flow {
    ends: [SocketAddr; 2],
    /// The next sequence number of each side.
    pub(super) next: [u32; 2],
}

impl Flow {
    pub(super) fn new(client_port: u16) -> Self {
        Self::between(&format!("10.0.0.1:{client_port}"), "10.0.0.2:7337")
    }

    /// Sequence numbers wrap around within the first few frames.
    pub(super) fn between(client: &str, server: &str) -> Self {
        Self {
            ends: [client, server].map(|end| end.parse().unwrap()),
            next: [u32::MAX - 10, u32::MAX - 30],
        }
    }

    pub(super) fn open(&mut self) -> Vec<Vec<u8>> {
        let syn = |side: usize| self.packet(side, self.next[side].wrapping_sub(1), b"", 'S');
        vec![syn(CLIENT), syn(SERVER)]
    }

    pub(super) fn send(&mut self, side: usize, bytes: &[u8]) -> Vec<u8> {
        let sequence = self.next[side];
        self.next[side] = sequence.wrapping_add(bytes.len() as u32);
        self.packet(side, sequence, bytes, '.')
    }

    pub(super) fn send_all(&mut self, side: usize, bytes: &[u8], size: usize) -> Vec<Vec<u8>> {
        bytes
            .chunks(size)
            .map(|piece| self.send(side, piece))
            .collect()
    }

    /// `flag` is written as tcpdump writes it.
    pub(super) fn packet(&self, side: usize, sequence: u32, bytes: &[u8], flag: char) -> Vec<u8> {
        let (from, to) = (self.ends[side], self.ends[1 - side]);
        let ip = match (from, to) {
            (SocketAddr::V4(a), SocketAddr::V4(b)) => {
                PacketBuilder::ipv4(a.ip().octets(), b.ip().octets(), 64)
            }
            (SocketAddr::V6(a), SocketAddr::V6(b)) => {
                PacketBuilder::ipv6(a.ip().octets(), b.ip().octets(), 64)
            }
            _ => panic!("one connection has one kind of address"),
        };
        let tcp = ip.tcp(from.port(), to.port(), sequence, 1000);
        let tcp = match flag {
            'S' => tcp.syn(),
            'R' => tcp.rst(),
            'F' => tcp.fin(),
            _ => tcp.ack(self.next[1 - side]),
        };
        let mut packet = Vec::new();
        tcp.write(&mut packet, bytes).unwrap();
        packet
    }
}

pub(super) fn pcap(packets: &[Vec<u8>]) -> Vec<u8> {
    pcap_with(packets, |_| {})
}

pub(super) fn pcap_with(packets: &[Vec<u8>], change: impl FnOnce(&mut PcapHeader)) -> Vec<u8> {
    let mut header = PcapHeader {
        datalink: DataLink::RAW,
        snaplen: 1 << 18,
        ..Default::default()
    };
    change(&mut header);
    let mut file = PcapWriter::with_header(Vec::new(), header).unwrap();
    for (time, packet) in timed(packets) {
        let frame = on_link(header.datalink, packet);
        let kept = &frame[..frame.len().min(header.snaplen as usize)];
        let packet = PcapPacket::new(time, frame.len() as u32, kept).unwrap();
        file.write_packet(&packet).unwrap();
    }
    file.into_inner()
}

/// The packets are on the second interface. The first has a link that is not read.
pub(super) fn pcapng(packets: &[Vec<u8>], link: DataLink) -> Vec<u8> {
    let mut file = PcapNgWriter::new(Vec::new()).unwrap();
    for link in [DataLink::IEEE802_11, link] {
        file.write_pcapng_block(InterfaceDescriptionBlock::new(link, 0))
            .unwrap();
    }
    for (timestamp, packet) in timed(packets) {
        let frame = on_link(link, packet);
        for interface_id in [0, 1] {
            let block = EnhancedPacketBlock {
                interface_id,
                timestamp,
                original_len: frame.len() as u32,
                data: frame[..].into(),
                options: Vec::new(),
            };
            file.write_pcapng_block(block).unwrap();
        }
    }
    file.into_inner()
}

fn timed(packets: &[Vec<u8>]) -> impl Iterator<Item = (Duration, &Vec<u8>)> {
    (0..)
        .map(|index| START + Duration::from_millis(index))
        .zip(packets)
}

fn on_link(link: DataLink, ip: &[u8]) -> Vec<u8> {
    let ether_type: &[u8] = if ip[0] >> 4 == 4 {
        &[8, 0]
    } else {
        &[0x86, 0xdd]
    };
    match link {
        // With a VLAN tag and padding.
        DataLink::ETHERNET => [&[0; 12][..], &[0x81, 0, 0, 7], ether_type, ip, &[0; 6]].concat(),
        DataLink::NULL => [&[2, 0, 0, 0], ip].concat(),
        DataLink::LINUX_SLL => [&[0; 14], ether_type, ip].concat(),
        DataLink::LINUX_SLL2 => [ether_type, &[0; 18], ip].concat(),
        _ => ip.to_vec(),
    }
}
