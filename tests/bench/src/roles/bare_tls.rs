//! The limit for a shuffle service under TLS: rustls on blocking sockets, with no framing or lookup.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use super::Load;
use super::bare::{BUFFER, HEADER, PAGE, accept};
use crate::contender::certificate;
use crate::meter::Meter;
use crate::shuffle_files::Shuffle;

pub(super) fn serve(local_dir: &Path) -> Result<()> {
    let config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(certificate!("node.pem"))?],
            PrivateKeyDer::from_pem_file(certificate!("node.key"))?,
        )?;
    let mut connection = ServerConnection::new(config.into())?;
    connection.set_buffer_limit(None);
    let (shuffle, mut buffer) = (Shuffle::LARGE, vec![0; BUFFER + PAGE]);
    let files = shuffle.open_data_files(local_dir)?;
    let mut stream = StreamOwned::new(connection, accept()?);
    // It lies half a page from its neighbours, for the reason given in `bare::ask`.
    let piece = &mut buffer[PAGE / 2..][..BUFFER];
    for (map, partition) in shuffle.blocks().cycle() {
        stream.read_exact(&mut [0; HEADER])?;
        let start = u64::from(partition) * shuffle.block_size as u64;
        for offset in (start..).step_by(BUFFER).take(shuffle.block_size / BUFFER) {
            files[map as usize].read_exact_at(piece, offset)?;
            stream.write_all(piece)?;
        }
    }
    Ok(())
}

/// Keeps each block in memory of its own until it is whole, as a client must.
pub(super) fn fetch(load: &Load) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate!(
        "authority.pem"
    ))?)?;
    let config = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut connection = ClientConnection::new(config.into(), "localhost".try_into()?)?;
    let mut socket = TcpStream::connect(load.server)?;
    socket.set_nodelay(true)?;
    connection.complete_io(&mut socket)?;
    // By itself rustls would read 4 KiB at a time.
    let mut input = BufReader::with_capacity(BUFFER, socket.try_clone()?);
    let (mut meter, start) = (Meter::new(load.seconds), Instant::now());
    let mut requests = load.in_flight;
    while meter.finished(start, 1).is_some() {
        connection.writer().write_all(&vec![0; HEADER * requests])?;
        connection.write_tls(&mut socket)?;
        let mut block = Vec::with_capacity(load.size);
        while block.len() < load.size {
            let mut reader = connection.reader();
            if let Ok(text @ [_, ..]) = reader.fill_buf() {
                let len = text.len().min(load.size - block.len());
                block.extend_from_slice(&text[..len]);
                reader.consume(len);
            } else {
                ensure!(connection.read_tls(&mut input)? > 0, "the server closed");
                connection.process_new_packets()?;
            }
        }
        requests = 1;
    }
    meter.report()
}

fn provider() -> CryptoProvider {
    CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..default_provider()
    }
}
