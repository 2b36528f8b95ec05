//! A link's questions to the peer's verifier, and its answers to the peer's.

use bytes::Bytes;

use super::Link;
use crate::connection::RequestError;
use crate::rpc::action::{Job, LinkAction, LinkToken, Purpose};
use crate::rpc::{Envelope, JavaValue, LinkError, Payload, Probe, RouteError, VERIFIER};

impl<T> Link<T> {
    pub(super) fn open_probe(&mut self, mut probe: Probe, job: Job, token: T) {
        if is_for_spark(&job) && !self.dialect.has_scala_version() {
            probe.ask_release_first();
        }
        let body = match self.encode_probe(&probe) {
            Ok(body) => body,
            Err(error) => return self.finish(token, Err(error)),
        };
        self.open_probes += 1;
        self.is_line_probing |= job.holds_the_line();
        let is_for_reply = job.is_reply();
        self.is_reply_probing |= is_for_reply;
        let purpose = Purpose::Probe(Box::new((probe, job)));
        let token = LinkToken { purpose, token };
        self.actions.push_back(match is_for_reply {
            true => LinkAction::UrgentRpc { body, token },
            false => LinkAction::Rpc { body, token },
        });
    }

    fn encode_probe(&self, probe: &Probe) -> Result<Bytes, LinkError> {
        let (sender, receiver) = (self.own_address.as_ref(), Some(&self.peer_address));
        let (name, request) = match probe.is_asking_release() {
            true => (NO_ENDPOINT, JavaValue::null()),
            false => (VERIFIER, probe.request(&self.dialect)),
        };
        let mut body = Envelope::header(sender, receiver, name)?;
        request.encode(&self.dialect, &mut body)?;
        Ok(body.into())
    }

    pub(super) fn close_probe(&mut self, job: &Job) {
        self.open_probes -= 1;
        self.is_line_probing &= !job.holds_the_line();
        self.is_reply_probing &= !job.is_reply();
    }

    pub(super) fn continue_probe(
        &mut self,
        mut probe: Probe,
        job: Job,
        token: T,
        outcome: Result<Bytes, RequestError>,
    ) {
        if probe.is_asking_release() {
            return self.continue_after_release(probe, job, token, outcome);
        }
        match &outcome {
            Err(RequestError::Remote(failure))
                if probe.handle_failure(failure.text(), &mut self.dialect) =>
            {
                return self.open_probe(probe, job, token);
            }
            // Whatever else the peer objects to, such as having no verifier, it has read the classes.
            Ok(_) | Err(RequestError::Remote(_)) => probe.finish(&mut self.dialect),
            Err(error) => return self.finish(token, Err(error.clone().into())),
        }
        match job {
            Job::LookUp(name) => self.finish(token, self.read_existence(outcome, &name)),
            Job::Transmit(verb, outgoing) => self.transmit(verb, outgoing, token),
        }
    }

    fn continue_after_release(
        &mut self,
        mut probe: Probe,
        job: Job,
        token: T,
        outcome: Result<Bytes, RequestError>,
    ) {
        // An open probe is about to confirm the guesses that it was written with.
        if let (Err(RequestError::Remote(failure)), 0) = (&outcome, self.open_probes) {
            self.dialect.guess_from_refusal(failure.text());
        }
        match LinkError::read_reply(outcome, NO_ENDPOINT, &self.limits) {
            Ok(_) | Err(LinkError::Refused(RouteError::NotFound(_))) => {
                probe.handle_release();
                self.open_probe(probe, job, token);
            }
            // A peer that wants credentials says so once, and closes.
            Err(error) => self.finish(token, Err(error)),
        }
    }

    fn read_existence(
        &self,
        outcome: Result<Bytes, RequestError>,
        name: &str,
    ) -> Result<Bytes, LinkError> {
        let answer = LinkError::read_reply(outcome, name, &self.limits)?;
        match JavaValue::decode(&answer, &self.limits)?.root().as_bool() {
            Some(true) => Ok(Bytes::new()),
            _ => Err(RouteError::NotFound(name.to_owned()).into()),
        }
    }

    pub(super) fn verify<E>(
        &mut self,
        content: &[u8],
        find: impl FnOnce(&str) -> Result<E, RouteError>,
    ) -> Result<Bytes, String> {
        let request = JavaValue::decode(content, &self.limits).map_err(|e| e.to_string())?;
        let name =
            Probe::name_in(&request).ok_or_else(|| format!("Unsupported message {request:?}"))?;
        if self.open_probes == 0 {
            self.dialect.learn_from_look_up(&request);
        }
        let mut answer = Vec::new();
        JavaValue::from(name == VERIFIER || find(name).is_ok())
            .encode(&self.dialect, &mut answer)
            .map_err(|error| error.to_string())?;
        Ok(answer.into())
    }
}

/// Whether the peer is likely to be a JVM. Other peers are spared the round trip for the release.
fn is_for_spark(job: &Job) -> bool {
    let name = match job {
        Job::LookUp(name) => Some(&**name),
        Job::Transmit(_, outgoing) => outgoing.name.as_deref(),
    };
    name.is_some_and(|name| SPARK_ENDPOINTS.contains(&name))
}

const SPARK_ENDPOINTS: [&str; 7] = [
    "BlockManagerMaster",
    "CoarseGrainedScheduler",
    "HeartbeatReceiver",
    "MapOutputTracker",
    "Master",
    "OutputCommitCoordinator",
    "Worker",
];
const NO_ENDPOINT: &str = "flintwire-no-such-endpoint";
