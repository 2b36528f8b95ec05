//! A rustls connection, seen as a cipher.

use std::io::{BufRead, Write};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use rustls::{AlertDescription as Alert, CertificateError, Connection, Error, InvalidMessage};

use crate::connection::seam::Cipher;
use crate::connection::{SecurityError, SecurityErrorKind};

pub(super) struct TlsStream {
    connection: Connection,
    /// Reported once the plaintext that came before it has been.
    failure: Option<SecurityError>,
}

impl TlsStream {
    pub(super) fn new(mut connection: Connection) -> Self {
        // Output is bounded by the caller's pieces, and drained after each.
        connection.set_buffer_limit(None);
        Self {
            connection,
            failure: None,
        }
    }

    /// Feeds rustls as much as it takes at once.
    fn feed(&mut self, input: &mut BytesMut) -> Result<(), SecurityError> {
        let taken = self.connection.read_tls(&mut input.reader());
        if taken.map_err(super::failure)? == 0 {
            // Nothing counts after the peer's goodbye.
            input.clear();
        }
        match self.connection.process_new_packets() {
            Ok(_) => Ok(()),
            Err(error) => Err(explain(&error, self.connection.is_handshaking())),
        }
    }
}

impl Cipher for TlsStream {
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError> {
        (self.connection.writer().write_all(&plaintext)).map_err(super::failure)?;
        let mut records = BytesMut::new();
        self.flush(&mut records);
        emit(records.freeze());
        Ok(())
    }

    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError> {
        let mut plaintext = Vec::new();
        while self.failure.is_none() && !input.is_empty() {
            self.failure = self.feed(input).err();
            let mut reader = self.connection.reader();
            while let Ok(record @ [_, ..]) = reader.fill_buf() {
                let len = record.len();
                if plaintext.is_empty() {
                    plaintext.reserve(len + input.len() + input.len().min(READ_AHEAD));
                }
                plaintext.extend_from_slice(record);
                reader.consume(len);
            }
        }
        match plaintext.is_empty() {
            true => self.failure.clone().map_or(Ok(None), Err),
            false => Ok(Some(plaintext.into())),
        }
    }

    fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    fn flush(&mut self, out: &mut BytesMut) {
        while self.connection.wants_write() {
            (self.connection.write_tls(&mut out.writer())).expect("memory takes every write");
        }
    }

    fn close(&mut self) {
        self.connection.send_close_notify();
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

/// How much rustls may have taken beyond the record that it has just opened.
const READ_AHEAD: usize = 4096;
