//! AuthEngine first, then SASL on the same connection if the peer knows nothing else.

use super::engine::{self, Offer};
use super::sasl::{SaslClient, SaslServer};
use super::{
    AES_REQUIRED, AUTHENTICATION_FAILED, Fallback, headline, mismatch, reject, wrong_secret,
};
use crate::connection::SecurityError;
use crate::connection::handshake::{
    Authenticated, ClientStep, ClientSteps, ServerStep, ServerSteps,
};

pub(super) enum AesClient {
    Challenged(engine::Client, Option<SaslClient>),
    FellBack(SaslClient),
}

impl AesClient {
    pub(super) fn new(engine: engine::Client, fallback: Option<SaslClient>) -> Self {
        Self::Challenged(engine, fallback)
    }
}

impl ClientSteps for AesClient {
    fn handle_answer(&mut self, answer: Result<&[u8], &str>) -> Result<ClientStep, SecurityError> {
        let (engine, fallback) = match self {
            Self::Challenged(engine, fallback) => (engine, fallback),
            Self::FellBack(sasl) => return sasl.handle_answer(answer),
        };
        let refusal = match answer.map(Offer::parse).map_err(headline) {
            Ok(Some(response)) => return engine.finish(&response).map(ClientStep::Done),
            Err(failure) if failure.contains(AUTHENTICATION_FAILED) => {
                return Err(wrong_secret("the server refused the challenge"));
            }
            Ok(None) => "its answer is of another kind",
            Err(failure) => failure,
        };
        let sasl = fallback.take().ok_or_else(|| {
            mismatch(format!(
                "encryption is required, but the server does not offer AES (are \
                 spark.authenticate and spark.network.crypto.enabled true there? To allow \
                 plaintext, set spark.network.crypto.saslFallback=true): {refusal}"
            ))
        })?;
        let request = sasl.first_request();
        *self = Self::FellBack(sasl);
        Ok(ClientStep::Ask(request))
    }
}

pub(super) struct AesServer {
    /// Only the first request may be a challenge.
    engine: Option<engine::Server>,
    sasl: SaslServer,
    fallback: Fallback,
}

impl AesServer {
    pub(super) fn new(engine: engine::Server, sasl: SaslServer, fallback: Fallback) -> Self {
        Self {
            engine: Some(engine),
            sasl,
            fallback,
        }
    }
}

impl ServerSteps for AesServer {
    fn handle_request(&mut self, request: &[u8]) -> ServerStep {
        if let (Some(engine), Some(challenge)) = (self.engine.take(), Offer::parse(request)) {
            return match engine.respond(&challenge) {
                Ok((response, session)) => ServerStep::Done(response, session),
                Err(error) => reject(error),
            };
        }
        // Plaintext is offered and then refused, so that both ends can log what to set.
        match (self.fallback, self.sasl.handle_request(request)) {
            (Fallback::Never, _)
            | (
                Fallback::Encrypted,
                ServerStep::Decline(_) | ServerStep::Done(_, Authenticated { cipher: None, .. }),
            ) => reject(mismatch(AES_REQUIRED)),
            (_, step) => step,
        }
    }
}
