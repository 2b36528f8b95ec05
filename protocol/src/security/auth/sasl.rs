//! SASL: an empty request, the server's nonce, the client's proof, the server's proof.

use std::mem;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{BufMut, Bytes};

use super::digest::{CIPHER, Exchange, NONCE_COUNT, QOP_ENCRYPTED, QOP_PLAIN, REALM, Token, URI};
use super::triple_des::TripleDes;
use super::{
    AES_REQUIRED, Secret, Secrets, engine, headline, mismatch, reject, secret_of, unproven,
    wrong_secret,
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
    always_encrypts: bool,
    /// Known once the client has sent its proof.
    exchange: Option<Exchange>,
}

impl SaslClient {
    pub(super) fn new(app_id: &str, secret: Secret, nonce: String, always_encrypts: bool) -> Self {
        Self {
            app_id: app_id.to_owned(),
            secret,
            nonce,
            always_encrypts,
            exchange: None,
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
        let encrypts = self.always_encrypts || !challenge.allows_plaintext();
        let qop = match encrypts {
            false => QOP_PLAIN.to_owned(),
            true if challenge.allows_3des() => format!("{QOP_ENCRYPTED},cipher=\"{CIPHER}\""),
            true => return Err(no_3des("server")),
        };

        let user = BASE64_STANDARD.encode(SPARK_USER);
        let exchange = Exchange::new(&user, &self.secret, nonce, &self.nonce, encrypts);
        let request = self.request(&format!(
            "charset=utf-8,username=\"{user}\",realm=\"{REALM}\",nonce=\"{nonce}\",\
             nc={NONCE_COUNT},cnonce=\"{}\",digest-uri=\"{URI}\",maxbuf=65536,response={},qop={qop}",
            self.nonce,
            exchange.client_proof.as_str(),
        ));
        self.exchange = Some(exchange);
        Ok(request)
    }
}

impl ClientSteps for SaslClient {
    fn handle_answer(&mut self, answer: Result<&[u8], &str>) -> Result<ClientStep, SecurityError> {
        let Some(exchange) = &self.exchange else {
            return self.prove(answer).map(ClientStep::Ask);
        };
        let token = answer.map_err(|failure| match failure {
            AES_REQUIRED => mismatch(failure),
            _ => wrong_secret(format!("the server answered \"{}\"", headline(failure))),
        })?;
        Token::parse(token)
            .and_then(|token| token.get("rspauth"))
            .filter(|claimed| exchange.server_proof.matches(claimed))
            .ok_or_else(|| wrong_secret("the server did not prove that it knows the secret"))?;
        let cipher = (exchange.keys()).map(|[client, server]| TripleDes::new(&client, &server));
        Ok(ClientStep::Done(session(&self.app_id, cipher)))
    }
}

pub(super) struct SaslServer {
    secrets: Arc<dyn Secrets>,
    nonce: String,
    always_encrypts: bool,
    /// The application that the first message named.
    app_id: Option<String>,
    declined: bool,
}

impl SaslServer {
    pub(super) fn new(secrets: Arc<dyn Secrets>, nonce: String, always_encrypts: bool) -> Self {
        Self {
            secrets,
            nonce,
            always_encrypts,
            app_id: None,
            declined: false,
        }
    }

    fn challenge(&self) -> Bytes {
        let nonce = &self.nonce;
        let qop = match self.always_encrypts {
            true => QOP_ENCRYPTED.to_owned(),
            false => format!("{QOP_ENCRYPTED},{QOP_PLAIN}"),
        };
        format!(
            "realm=\"{REALM}\",nonce=\"{nonce}\",qop=\"{qop}\",charset=utf-8,\
             cipher=\"{CIPHER}\",algorithm=md5-sess"
        )
        .into()
    }

    /// The proof covers the realm, the URI and the nonce as this end knows them, so a client that
    /// names others fails it.
    fn verify(&self, app_id: &str, token: &[u8]) -> Result<ServerStep, SecurityError> {
        let malformed = || unproven("the client's SASL response is malformed");
        let token = Token::parse(token).ok_or_else(malformed)?;
        let encrypts = !token.allows_plaintext();
        if encrypts && !token.allows_3des() {
            return Err(no_3des("client"));
        }
        if self.always_encrypts && !encrypts {
            return Err(mismatch(
                "the server has spark.network.sasl.serverAlwaysEncrypt: set \
                 spark.authenticate.enableSaslEncryption to true on the client",
            ));
        }
        let field = |key| token.get(key).ok_or_else(malformed);
        let secret = secret_of(&*self.secrets, app_id)?;
        let (user, client_nonce) = (field("username")?, field("cnonce")?);
        let exchange = Exchange::new(user, &secret, &self.nonce, client_nonce, encrypts);
        if !exchange.client_proof.matches(field("response")?) {
            return Err(wrong_secret(format!(
                "the peer has another secret for {app_id}"
            )));
        }
        let proof = format!("rspauth={}", exchange.server_proof.as_str());
        let cipher = (exchange.keys()).map(|[client, server]| TripleDes::new(&server, &client));
        Ok(ServerStep::Done(proof.into(), session(app_id, cipher)))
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
        self.verify(app_id, token).unwrap_or_else(reject)
    }
}

/// The app id and the token. Spark ignores the token's length: it is the rest of the body.
fn parse_request(request: &[u8]) -> Option<(&str, &[u8])> {
    let mut fields = Reader::new(request.strip_prefix(&[TAG])?);
    let app_id = str::from_utf8(fields.bytes("app id").ok()?).ok()?;
    fields.i32("token length").ok()?;
    Some((app_id, fields.rest()))
}

fn session(app_id: &str, cipher: Option<TripleDes>) -> Authenticated {
    Authenticated {
        app_id: app_id.to_owned(),
        cipher: cipher.map(|cipher| Box::new(cipher) as _),
    }
}

fn no_sasl(refusal: &str) -> SecurityError {
    mismatch(format!(
        "the server does not accept SASL (are spark.authenticate and \
         spark.network.crypto.enabled the same at both ends?): {}",
        headline(refusal)
    ))
}

fn no_3des(peer: &str) -> SecurityError {
    mismatch(format!(
        "SASL encryption is required (spark.authenticate.enableSaslEncryption or \
         spark.network.sasl.serverAlwaysEncrypt), but the {peer} does not offer it with 3DES"
    ))
}

const TAG: u8 = 0xea;
