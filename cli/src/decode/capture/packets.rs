//! From a capture file to TCP segments.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use bytes::Bytes;
use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

#[derive(Clone, Copy)]
pub(in super::super) enum Format {
    Pcap,
    Pcapng,
}

impl Format {
    pub(in super::super) fn of(magic: &[u8]) -> Option<Self> {
        match magic {
            // Microseconds or nanoseconds, in either byte order.
            [0xa1, 0xb2, 0xc3, 0xd4] | [0xd4, 0xc3, 0xb2, 0xa1] => Some(Self::Pcap),
            [0xa1, 0xb2, 0x3c, 0x4d] | [0x4d, 0x3c, 0xb2, 0xa1] => Some(Self::Pcap),
            [0x0a, 0x0d, 0x0d, 0x0a] => Some(Self::Pcapng),
            _ => None,
        }
    }
}

pub(super) struct Packet {
    /// When the packet was captured, since 1970. One kind of pcapng block has no time.
    pub(super) time: Option<Duration>,
    /// `None` for anything but TCP.
    pub(super) segment: Option<Segment>,
}

pub(super) struct Segment {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) sequence: u32,
    pub(super) acknowledged: Option<u32>,
    pub(super) syn: bool,
    pub(super) fin: bool,
    pub(super) rst: bool,
    pub(super) payload: Bytes,
    /// How many more bytes of payload there were, beyond the capture's snapshot length.
    pub(super) uncaptured: u64,
}

pub(super) enum Packets<R: Read> {
    Pcap(PcapReader<R>, LinkParser),
    Pcapng(PcapNgReader<R>),
}

impl<R: Read> Packets<R> {
    pub(super) fn new(format: Format, input: R) -> Result<Self> {
        Ok(match format {
            Format::Pcap => {
                let reader = PcapReader::new(input).map_err(explain)?;
                let link = reader.header().datalink;
                Self::Pcap(reader, link_parser(link).ok_or_else(|| unsupported(link))?)
            }
            Format::Pcapng => Self::Pcapng(PcapNgReader::new(input).map_err(explain)?),
        })
    }

    pub(super) fn next(&mut self) -> Result<Option<Packet>> {
        match self {
            Self::Pcap(reader, parse) => {
                let packet = reader.next_packet().transpose().map_err(explain)?;
                Ok(packet.map(|packet| Packet {
                    time: Some(packet.timestamp()),
                    segment: parse(packet.data()).and_then(segment),
                }))
            }
            Self::Pcapng(reader) => next_in_pcapng(reader),
        }
    }
}

fn next_in_pcapng(reader: &mut PcapNgReader<impl Read>) -> Result<Option<Packet>> {
    while let Some((block, state)) = reader.next_block().transpose().map_err(explain)? {
        let interfaces = state.interfaces();
        ensure!(
            interfaces.len() <= MAX_INTERFACES,
            "the capture has over {MAX_INTERFACES} interfaces"
        );
        let (interface, time, data) = match &block {
            Block::EnhancedPacket(p) => (p.interface_id as usize, Some(p.timestamp), &p.data),
            Block::Packet(p) => (p.interface_id.into(), Some(p.timestamp), &p.data),
            Block::SimplePacket(p) => (0, None, &p.data),
            _ => continue,
        };
        let link = interfaces.get(interface).map(|found| found.linktype);
        let link =
            link.ok_or_else(|| anyhow!("a packet names an interface that is not described"))?;
        match link_parser(link) {
            Some(parse) => {
                let segment = parse(data).and_then(segment);
                return Ok(Some(Packet { time, segment }));
            }
            None if (interfaces.iter()).any(|other| link_parser(other.linktype).is_some()) => {}
            None => return Err(unsupported(link)),
        }
    }
    Ok(None)
}

/// The parsers are lax so that a packet cut by the snapshot length still has its headers read.
type LinkParser = fn(&[u8]) -> Option<LaxSlicedPacket<'_>>;

fn link_parser(link: DataLink) -> Option<LinkParser> {
    Some(match link {
        DataLink::ETHERNET => |data| LaxSlicedPacket::from_ethernet(data).ok(),
        // BSD loopback: an address family, whose numbers differ between systems, then IP.
        DataLink::NULL | DataLink::LOOP => |data| LaxSlicedPacket::from_ip(data.get(4..)?).ok(),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => {
            |data| LaxSlicedPacket::from_ip(data).ok()
        }
        DataLink::LINUX_SLL => |data| cooked(data.get(14..)?, data.get(16..)?),
        DataLink::LINUX_SLL2 => |data| cooked(data, data.get(20..)?),
        _ => return None,
    })
}

fn cooked<'a>(ether_type: &[u8], payload: &'a [u8]) -> Option<LaxSlicedPacket<'a>> {
    let ether_type = EtherType(u16::from_be_bytes(*ether_type.first_chunk()?));
    Some(LaxSlicedPacket::from_ether_type(ether_type, payload))
}

/// Checksums are not checked: with offloading, a sender's capture has wrong ones.
fn segment(packet: LaxSlicedPacket<'_>) -> Option<Segment> {
    let Some(TransportSlice::Tcp(tcp)) = &packet.transport else {
        return None;
    };
    let (from, to, declared_len): (IpAddr, IpAddr, _) = match packet.net.as_ref()? {
        LaxNetSlice::Ipv4(ip) => {
            let header = ip.header();
            let len = header.payload_len().unwrap_or(0).into();
            (header.source().into(), header.destination().into(), len)
        }
        LaxNetSlice::Ipv6(ip) => {
            let header = ip.header();
            let len = usize::from(header.payload_length());
            let len = len.saturating_sub(ip.extensions().slice().len());
            (header.source().into(), header.destination().into(), len)
        }
        _ => return None,
    };
    let uncaptured = match packet.ip_payload()?.incomplete {
        true => usize::saturating_sub(declared_len, tcp.slice().len()),
        false => 0,
    };
    Some(Segment {
        from: SocketAddr::new(from, tcp.source_port()),
        to: SocketAddr::new(to, tcp.destination_port()),
        sequence: tcp.sequence_number(),
        acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
        syn: tcp.syn(),
        fin: tcp.fin(),
        rst: tcp.rst(),
        payload: Bytes::copy_from_slice(tcp.payload()),
        uncaptured: uncaptured as u64,
    })
}

fn unsupported(link: DataLink) -> Error {
    anyhow!(
        "its link type is {link:?}, and only Ethernet, loopback, Linux cooked and raw IP are read"
    )
}

fn explain(error: impl Into<Error>) -> Error {
    let error = error.into();
    let cause = error.root_cause().downcast_ref::<io::Error>();
    match cause.map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => anyhow!("the capture is cut short inside a record"),
        Some(_) => error,
        None => error.context("the capture is damaged"),
    }
}

/// The reader keeps the description of each, so a damaged file could otherwise fill memory.
const MAX_INTERFACES: usize = 4096;
