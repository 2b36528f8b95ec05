//! A rustls connection, seen as a cipher.

use std::io::{self, BufRead, IoSlice, Write};

use bytes::{BufMut, Bytes, BytesMut};
use rustls::{AlertDescription as Alert, CertificateError, Connection, Error, InvalidMessage};

use crate::connection::cipher::{COPY_BELOW, Cipher};
use crate::connection::{SecurityError, SecurityErrorKind};

pub(super) struct TlsStream {
    connection: Connection,
    inbound: RecordPosition,
}

impl TlsStream {
    pub(super) fn new(mut connection: Connection) -> Self {
        // Output is bounded by the caller's pieces, and drained after each.
        connection.set_buffer_limit(None);
        Self {
            connection,
            inbound: RecordPosition::default(),
        }
    }

    fn seal(&mut self, plaintext: &[u8]) -> Result<(), SecurityError> {
        let written = match plaintext.len() {
            ..=COPY_STEP => self.connection.writer().write(plaintext),
            _ => {
                let steps = Vec::from_iter(plaintext.chunks(COPY_STEP).map(IoSlice::new));
                self.connection.writer().write_vectored(&steps)
            }
        };
        match written {
            Ok(len) if len == plaintext.len() => Ok(()),
            Ok(_) => Err(super::failure(KEY_EXHAUSTED)),
            Err(error) => Err(super::failure(format!("{error} ({KEY_EXHAUSTED})"))),
        }
    }

    fn write_records(&mut self, out: impl BufMut) {
        let mut out = InSteps(out);
        while self.connection.wants_write() {
            (self.connection.write_tls(&mut out)).expect("memory takes every write");
        }
    }

    /// Feeds rustls the front of `input`, up to the end of one record, and says how much that was.
    /// It takes no more at once, because AES may start after any record of the handshake.
    fn feed(&mut self, input: &[u8]) -> Result<usize, SecurityError> {
        let mut fed = 0;
        while let mut offered @ [_, ..] = &input[fed..input.len().min(fed + self.inbound.missing())]
        {
            let taken = (self.connection.read_tls(&mut offered)).map_err(super::failure)?;
            if taken == 0 {
                // The peer has sent `close_notify`, so the rest of the input is discarded.
                self.inbound = RecordPosition::default();
                return Ok(input.len());
            }
            self.inbound.advance(&input[fed..][..taken]);
            fed += taken;
            if let Err(error) = self.connection.process_new_packets() {
                return Err(explain(&error, self.connection.is_handshaking()));
            } else if !self.is_mid_record() {
                break;
            }
        }
        Ok(fed)
    }
}

impl Cipher for TlsStream {
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError> {
        if plaintext.len() < COPY_BELOW {
            self.seal(&plaintext)?;
            let mut records = BytesMut::new();
            self.write_records(&mut records);
            emit(records.freeze());
            return Ok(());
        }
        // The records take the plaintext's place, a few at a time. With a second large buffer, the
        // allocator would return pages to the system after every write and fault them in again.
        let mut text = BytesMut::from(plaintext);
        while !text.is_empty() {
            let (mut piece, mut excess) = (text.split_to(text.len().min(PIECE)), BytesMut::new());
            self.seal(&piece)?;
            let room = piece.len();
            piece.clear();
            self.write_records((&mut piece).limit(room).chain_mut(&mut excess));
            let parts = [piece, excess].into_iter().filter(|part| !part.is_empty());
            parts.for_each(|part| emit(part.freeze()));
        }
        Ok(())
    }

    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError> {
        while !input.is_empty() {
            let fed = self.feed(input)?;
            let (mut record, mut reader) = (input.split_to(fed), self.connection.reader());
            if let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                // The record's place is in the CPU's cache. One that began in earlier input outgrows it.
                record.clear();
                record.extend_from_slice(plaintext);
                reader.consume(record.len());
                return Ok(Some(record.freeze()));
            }
        }
        Ok(None)
    }

    fn is_mid_record(&self) -> bool {
        self.inbound.seen > 0
    }

    fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    fn flush(&mut self, out: &mut BytesMut) {
        self.write_records(out);
    }

    fn close(&mut self) {
        self.connection.send_close_notify();
    }
}

/// Writes to a buffer that has room, a [`COPY_STEP`] at a time.
struct InSteps<B>(B);

impl<B: BufMut> Write for InSteps<B> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (bytes.chunks(COPY_STEP)).for_each(|step| self.0.put_slice(step));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How far the input is into a record, which rustls does not tell.
#[derive(Default)]
struct RecordPosition {
    /// A type, a version and the length of the rest.
    header: [u8; HEADER_LEN],
    /// Bytes of this record so far.
    seen: usize,
}

impl RecordPosition {
    /// The bytes left of the header, or if that is whole, of the record. Never zero.
    fn missing(&self) -> usize {
        match self.seen {
            ..HEADER_LEN => HEADER_LEN - self.seen,
            _ => self.record_len() - self.seen,
        }
    }

    fn record_len(&self) -> usize {
        HEADER_LEN + usize::from(u16::from_be_bytes([self.header[3], self.header[4]]))
    }

    fn advance(&mut self, mut input: &[u8]) {
        while !input.is_empty() {
            let part;
            (part, input) = input.split_at(input.len().min(self.missing()));
            if self.seen < HEADER_LEN {
                self.header[self.seen..][..part.len()].copy_from_slice(part);
            }
            self.seen += part.len();
            if self.seen == self.record_len() {
                self.seen = 0;
            }
        }
    }
}

/// Adds the setting that is most likely at fault.
fn explain(error: &Error, is_handshaking: bool) -> SecurityError {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    use SecurityErrorKind::{Integrity, Mismatch, Tls};

    let (kind, hint) = match error {
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) if is_handshaking => (
            Mismatch,
            "the peer does not speak TLS: is spark.ssl.rpc.enabled the same at both ends?",
        ),
        Error::PeerIncompatible(_)
        | Error::AlertReceived(Alert::ProtocolVersion | Alert::HandshakeFailure) => (
            Mismatch,
            "are spark.ssl.rpc.protocol and spark.ssl.rpc.enabledAlgorithms the same at both ends?",
        ),
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => (
            Tls,
            "connect by a name in the certificate, or set \
             spark.flintwire.ssl.verifyHostname=false to verify its chain alone",
        ),
        Error::InvalidCertificate(_) => (
            Tls,
            "is it X.509 version 3, current, and trusted by spark.ssl.rpc.trustStore or spark.ssl.rpc.certChain?",
        ),
        Error::NoCertificatesPresented | Error::AlertReceived(Alert::CertificateRequired) => (
            Tls,
            "spark.ssl.rpc.needClientAuth is set on the server, so a client needs a certificate",
        ),
        Error::AlertReceived(
            Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnknownCA,
        ) => (Tls, "the peer does not trust this end's certificate"),
        Error::DecryptError => (Integrity, "the ciphertext was altered"),
        _ => return super::failure(error),
    };
    SecurityError::new(kind, format!("TLS: {error} ({hint})"))
}

/// Four records, which stay in the CPU's cache between rustls's buffers and ours.
const PIECE: usize = 64 * 1024;

/// glibc makes a longer copy with `rep movsb`. Some AMD processors run that five times as slowly to
/// an address just past the source's place in its page, which is where a record tends to be allocated.
const COPY_STEP: usize = 2048;

const HEADER_LEN: usize = 5;

/// The one reason for rustls to refuse a write.
const KEY_EXHAUSTED: &str = "TLS 1.2 cannot renew its key, and with AES-GCM a connection ends after \
    2^24 records: set spark.ssl.rpc.protocol=TLSv1.3";

#[cfg(test)]
mod tests {
    use rustls::crypto::CipherSuiteCommon;
    use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
    use rustls::sign::SingleCertAndKey;
    use rustls::{ServerConfig, ServerConnection, SupportedCipherSuite, Tls12CipherSuite};

    use super::*;
    use crate::security::{Identity, Tls, TlsVersion};

    #[test]
    fn a_worn_out_key_ends_the_connection_with_its_cause_and_drops_nothing() {
        let SupportedCipherSuite::Tls12(real) = cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
        else {
            panic!("it is a TLS 1.2 suite");
        };
        assert_eq!(real.common.confidentiality_limit, 1 << 24);
        let common = CipherSuiteCommon {
            confidentiality_limit: 10,
            ..real.common
        };
        let mut provider = default_provider();
        provider.cipher_suites =
            vec![(&*Box::leak(Box::new(Tls12CipherSuite { common, ..*real }))).into()];

        let store = include_bytes!("../../../tests/certificates/node.jks");
        let identity = Identity::from_pkcs12(store, "test-only").unwrap();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(TlsVersion::V1_2.rustls())
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(std::sync::Arc::new(SingleCertAndKey::from(
                identity.0.clone(),
            )));
        let mut server = TlsStream::new(ServerConnection::new(config.into()).unwrap().into());
        let client = Tls::builder().identity(identity).version(TlsVersion::V1_2);
        let mut client = client.build().unwrap().client("localhost").unwrap();
        let mut wire = BytesMut::new();
        while client.is_handshaking() {
            client.flush(&mut wire);
            server.decrypt(&mut wire).unwrap();
            server.flush(&mut wire);
            client.decrypt(&mut wire).unwrap();
        }

        let error = (0..10).find_map(|_| {
            let error = server
                .encrypt("x".into(), &mut |records| wire.put(records))
                .err();
            assert_eq!(
                client.decrypt(&mut wire).unwrap().is_some(),
                error.is_none()
            );
            error
        });
        assert!(error.unwrap().to_string().contains("2^24 records"));
    }
}
