//! SASL: an empty request, the server's nonce, the client's proof, the server's proof.

use std::mem;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{BufMut, Bytes};

use super::digest::{NONCE_COUNT, Proof, Proofs, QOP, REALM, Token, URI};
use super::{
    Secret, Secrets, engine, headline, mismatch, reject, secret_of, unproven, wrong_secret,
};
use crate::connection::SecurityError;
use crate::connection::handshake::{
    Authenticated, ClientStep, ClientSteps, ServerStep, ServerSteps,
};
use crate::security::SPARK_USER;
use crate::wire::{Reader, WriteField};

pub(super) struct SaslClient {
    app_id: String,
    secret: Secret,
    nonce: String,
    /// What the server must answer, once the client has sent its own proof.
    expected: Option<Proof>,
}

impl SaslClient {
    pub(super) fn new(app_id: &str, secret: Secret, nonce: String) -> Self {
        Self {
            app_id: app_id.to_owned(),
            secret,
            nonce,
            expected: None,
        }
    }

    pub(super) fn first_request(&self) -> Bytes {
        self.request("")
    }

    fn request(&self, token: &str) -> Bytes {
        let mut request = Vec::new();
        request.put_u8(TAG);
        request.put_counted(&self.app_id);
        request.put_counted(token);
        request.into()
    }

    fn prove(&mut self, answer: Result<&[u8], &str>) -> Result<Bytes, SecurityError> {
        let challenge = Token::parse(answer.map_err(no_sasl)?);
        let (nonce, challenge) = challenge
            .and_then(|challenge| Some((challenge.get("nonce")?, challenge)))
            .ok_or_else(|| no_sasl("its answer is not a challenge"))?;
        if !challenge.allows_plain_auth() {
            return Err(obsolete_cipher("spark.network.sasl.serverAlwaysEncrypt"));
        }

        let user = BASE64_STANDARD.encode(SPARK_USER);
        let proofs = Proofs::new(&user, &self.secret, nonce, &self.nonce);
        self.expected = Some(proofs.server);
        Ok(self.request(&format!(
            "charset=utf-8,username=\"{user}\",realm=\"{REALM}\",nonce=\"{nonce}\",\
             nc={NONCE_COUNT},cnonce=\"{}\",digest-uri=\"{URI}\",maxbuf=65536,response={},qop={QOP}",
            self.nonce,
            proofs.client.as_str(),
        )))
    }
}

impl ClientSteps for SaslClient {
    fn handle_answer(&mut self, answer: Result<&[u8], &str>) -> Result<ClientStep, SecurityError> {
        let Some(expected) = &self.expected else {
            return self.prove(answer).map(ClientStep::Ask);
        };
        let token = answer.map_err(|failure| {
            wrong_secret(format!("the server answered \"{}\"", headline(failure)))
        })?;
        Token::parse(token)
            .and_then(|token| token.get("rspauth"))
            .filter(|claimed| expected.matches(claimed))
            .map(|_| ClientStep::Done(plaintext_session(&self.app_id)))
            .ok_or_else(|| wrong_secret("the server did not prove that it knows the secret"))
    }
}

pub(super) struct SaslServer {
    secrets: Arc<dyn Secrets>,
    nonce: String,
    /// The application that the first message named.
    app_id: Option<String>,
    declined: bool,
}

impl SaslServer {
    pub(super) fn new(secrets: Arc<dyn Secrets>, nonce: String) -> Self {
        Self {
            secrets,
            nonce,
            app_id: None,
            declined: false,
        }
    }

    fn challenge(&self) -> Bytes {
        let nonce = &self.nonce;
        format!(
            "realm=\"{REALM}\",nonce=\"{nonce}\",qop=\"{QOP}\",charset=utf-8,algorithm=md5-sess"
        )
        .into()
    }

    /// The proof covers the realm, the URI and the nonce as this end knows them, so a client that
    /// names others fails it.
    fn verify(&self, app_id: &str, token: &[u8]) -> Result<Bytes, SecurityError> {
        let malformed = || unproven("the client's SASL response is malformed");
        let token = Token::parse(token).ok_or_else(malformed)?;
        if !token.allows_plain_auth() {
            return Err(obsolete_cipher("spark.authenticate.enableSaslEncryption"));
        }
        let field = |key| token.get(key).ok_or_else(malformed);
        let secret = secret_of(&*self.secrets, app_id)?;
        let proofs = Proofs::new(field("username")?, &secret, &self.nonce, field("cnonce")?);
        match proofs.client.matches(field("response")?) {
            true => Ok(format!("rspauth={}", proofs.server.as_str()).into()),
            false => Err(wrong_secret(format!(
                "the peer has another secret for {app_id}"
            ))),
        }
    }

    /// A client that offered AES may go on to SASL, so it gets one more try.
    fn decline(&mut self, request: &[u8]) -> ServerStep {
        let text = match request {
            [engine::TAG, ..] => "the server expects SASL: spark.network.crypto.enabled is false",
            _ => "the server requires authentication: set spark.authenticate to true on the client",
        };
        match mem::replace(&mut self.declined, true) {
            false => ServerStep::Decline(text.to_owned()),
            true => reject(mismatch(text)),
        }
    }
}

impl ServerSteps for SaslServer {
    fn handle_request(&mut self, request: &[u8]) -> ServerStep {
        let Some((named, token)) = parse_request(request) else {
            return self.decline(request);
        };
        let Some(app_id) = &self.app_id else {
            self.app_id = Some(named.to_owned());
            return ServerStep::Reply(self.challenge());
        };
        match self.verify(app_id, token) {
            Ok(proof) => ServerStep::Done(proof, plaintext_session(app_id)),
            Err(error) => reject(error),
        }
    }
}

/// The app id and the token. Spark ignores the token's length: it is the rest of the body.
fn parse_request(request: &[u8]) -> Option<(&str, &[u8])> {
    let mut fields = Reader::new(request.strip_prefix(&[TAG])?);
    let app_id = str::from_utf8(fields.bytes("app id").ok()?).ok()?;
    fields.i32("token length").ok()?;
    Some((app_id, fields.rest()))
}

fn plaintext_session(app_id: &str) -> Authenticated {
    Authenticated {
        app_id: app_id.to_owned(),
        cipher: None,
    }
}

fn no_sasl(refusal: &str) -> SecurityError {
    mismatch(format!(
        "the server does not accept SASL (are spark.authenticate and \
         spark.network.crypto.enabled the same at both ends?): {}",
        headline(refusal)
    ))
}

fn obsolete_cipher(setting: &str) -> SecurityError {
    mismatch(format!(
        "SASL encryption (3DES or RC4) is not supported: in place of {setting}, set \
         spark.network.crypto.enabled or spark.ssl.rpc.enabled at both ends"
    ))
}

const TAG: u8 = 0xea;
