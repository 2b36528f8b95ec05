//! Two endpoint links on a pair of sessions, both calling and both answering.

mod jvm;
mod script;

use std::collections::BTreeSet;

use bytes::Bytes;
use flintwire_protocol::connection::{
    Call, InboundId, Request, RequestError, SendError, SessionEvent,
};
use flintwire_protocol::rpc::{
    EndpointAddress, JavaLimits, JavaValue, Link, LinkAction, LinkError, LinkToken, Outgoing,
    Payload, Recipient, RouteError, Routed, Router, RpcAddress,
};

use self::jvm::Jvm;
pub use self::script::LinkScript;
use self::script::{LinkOp, Reaction, Setup, Shape};
use crate::{SessionPair, Side};

/// What a [`LinkScript`] came to.
#[derive(Debug, Default, Clone, Copy)]
pub struct LinkTally {
    /// Sends and asks that reached their endpoint.
    pub delivered: usize,
    /// Asks that ended in the endpoint's failure.
    pub exceptions: usize,
    /// Probes that a JVM refused, each of which leaves a stack trace in its log.
    pub corrections: usize,
    /// Calls that failed because the connection had closed.
    pub cut_off: usize,
}

impl LinkScript {
    /// Runs it, and panics unless:
    ///
    /// - every call finishes exactly once, with its own reply or its own failure;
    /// - messages reach the endpoints that they name once each, in the order of the calls;
    /// - none is lost, and no call fails by itself, while the connection is open;
    /// - a JVM refuses only probes, never a message or a reply;
    /// - a flush finishes only after all earlier messages have arrived.
    pub fn run(&self) -> LinkTally {
        let mut run = LinkRun::new(self.setups);
        self.ops.iter().for_each(|&(side, op)| run.apply(side, op));
        run.finish()
    }
}

struct LinkRun {
    pair: SessionPair<LinkToken<Purpose>>,
    environments: [Environment; 2],
    router: Router<&'static str>,
    /// Every call of either side, by number.
    calls: Vec<LinkOp>,
    unfinished: BTreeSet<usize>,
    is_closed: bool,
    tally: LinkTally,
}

struct Environment {
    link: Link<Purpose>,
    jvm: Option<Jvm>,
    /// Its messages for endpoints that exist, until they arrive.
    undelivered: BTreeSet<usize>,
    /// The peer's asks, with their numbers.
    unanswered: Vec<(InboundId, usize)>,
}

#[derive(Debug, Clone, Copy)]
enum Purpose {
    Call(usize),
    Reply(InboundId),
}

impl LinkRun {
    fn new(setups: [Setup; 2]) -> Self {
        let configs = setups.map(Setup::config);
        let environments = Side::BOTH.map(|side| {
            let setup = setups[side as usize];
            let mut link = Link::new(Some(address(side)), address(!side));
            if let Some(build) = setup.guessed_build {
                link.preload(&Jvm { build }.dialect());
            }
            Environment {
                link,
                jvm: setup.build.map(|build| Jvm { build }),
                undelivered: BTreeSet::new(),
                unanswered: Vec::new(),
            }
        });
        let mut router = Router::default();
        for name in ["first", "second", "third"] {
            router.register(name, name).unwrap();
        }
        Self {
            pair: SessionPair::secured(configs, Default::default()),
            environments,
            router,
            calls: Vec::new(),
            unfinished: BTreeSet::new(),
            is_closed: false,
            tally: LinkTally::default(),
        }
    }

    fn apply(&mut self, side: Side, op: LinkOp) {
        match op {
            LinkOp::React(which) => self.react(side, which.into()),
            LinkOp::Trickle(len) => {
                self.pair.write(side, len.into(), true);
                self.pair.read(!side, usize::MAX);
                self.pair.poll(!side, usize::MAX);
            }
            LinkOp::Settle => self.settle(),
            LinkOp::Close(chance) if chance % 8 == 0 => {
                self.is_closed = true;
                self.pair[side].session.close();
            }
            LinkOp::Close(_) => {}
            call => self.call(side, call),
        }
        self.carry_out(side);
        self.carry_out(!side);
    }

    fn call(&mut self, side: Side, op: LinkOp) {
        let (number, env) = (self.calls.len(), &mut self.environments[side as usize]);
        self.calls.push(op);
        self.unfinished.insert(number);
        let token = Purpose::Call(number);
        let (target, shape) = match op {
            LinkOp::Send(target, shape) | LinkOp::Ask(target, shape, _) => (target, shape),
            LinkOp::LookUp(target) => return env.link.look_up(target.name(), token),
            _ => return env.link.flush(token),
        };
        env.undelivered.extend(target.exists().then_some(number));
        let endpoint = EndpointAddress::new(target.name(), Some(address(!side)));
        let recipient = Recipient::new(Some(&address(side)), &endpoint).unwrap();
        let message = recipient.message(shape.value(number)).unwrap();
        match op {
            LinkOp::Send(..) => env.link.send(message, token),
            _ => env.link.ask(message, token),
        }
    }

    fn react(&mut self, side: Side, which: usize) {
        let env = &mut self.environments[side as usize];
        let Some(index) = which.checked_rem(env.unanswered.len()) else {
            return;
        };
        let (id, number) = env.unanswered.swap_remove(index);
        let reply = match self.calls[number] {
            LinkOp::Ask(_, _, Reaction::Reply(shape)) => shape.value(number),
            LinkOp::Ask(_, _, Reaction::Throw) => jvm::exception(&number.to_string()),
            _ => {
                _ = self.pair[side].session.fail(id, &number.to_string());
                return;
            }
        };
        (env.link).reply(Outgoing::reply(reply).unwrap(), Purpose::Reply(id));
    }

    fn settle(&mut self) {
        while self.carry_out(Side::Client) | self.carry_out(Side::Server) | self.pair.settle() {}
    }

    fn finish(mut self) -> LinkTally {
        self.settle();
        while let Some(side) = (Side::BOTH.into_iter())
            .find(|&side| !self.environments[side as usize].unanswered.is_empty())
        {
            self.react(side, 0);
            self.settle();
        }
        assert_eq!(self.unfinished, BTreeSet::new(), "calls have stalled");
        let is_delivered = |env: &Environment| env.undelivered.is_empty();
        assert!(self.is_closed || self.environments.iter().all(is_delivered));
        self.tally
    }
}

/// # The event loop of one side
impl LinkRun {
    /// Says whether there was anything to do.
    fn carry_out(&mut self, side: Side) -> bool {
        let mut has_acted = false;
        loop {
            if let Some(action) = self.environments[side as usize].link.poll_action() {
                self.handle_action(side, action);
            } else if let Some(event) = self.pair[side].events.pop_front() {
                self.handle_event(side, event);
            } else {
                return has_acted;
            }
            has_acted = true;
        }
    }

    fn handle_action(&mut self, side: Side, action: LinkAction<Purpose>) {
        let session = &mut self.pair[side].session;
        let (call, token) = match action {
            LinkAction::Rpc { body, token } => (Call::Rpc(body), token),
            LinkAction::UrgentRpc { body, token } => (Call::UrgentRpc(body), token),
            LinkAction::OneWay { body, token } => (Call::OneWay(body), token),
            LinkAction::Respond { body, token } => {
                let Purpose::Reply(id) = token else {
                    panic!("a call's token came back with a response");
                };
                return assert!(session.respond(id, body).is_ok() || self.is_closed);
            }
            LinkAction::Finished { token, outcome } => {
                return match token {
                    Purpose::Call(number) => self.check_outcome(side, number, outcome),
                    Purpose::Reply(_) => assert!(self.is_closed, "a reply failed: {outcome:?}"),
                };
            }
        };
        match session.submit(call, token.clone()) {
            Ok(_) => {}
            Err(SendError::Closed(cause)) => (self.environments[side as usize].link)
                .handle_outcome(token, Err(RequestError::Closed(cause))),
            Err(error) => panic!("the session refused a call: {error}"),
        }
    }

    fn handle_event(&mut self, side: Side, event: SessionEvent<LinkToken<Purpose>>) {
        match event {
            SessionEvent::Completed { token, outcome, .. } => {
                (self.environments[side as usize].link).handle_outcome(token, outcome);
            }
            SessionEvent::Request {
                id,
                request: Request::Rpc(body),
            } => self.handle_message(side, Some(id), body),
            SessionEvent::OneWay { id, body } => {
                self.handle_message(side, None, body);
                self.pair[side].session.finish_one_way(id);
            }
            SessionEvent::Closed(cause) => assert!(self.is_closed, "it closed: {cause}"),
            _ => {}
        }
    }

    fn handle_message(&mut self, side: Side, id: Option<InboundId>, body: Bytes) {
        let env = &mut self.environments[side as usize];
        let session = &mut self.pair[side].session;
        if let Some(refusal) = env.jvm.and_then(|jvm| jvm.refusal(&body)) {
            // Were it a message, its caller would get this failure, or it would stay undelivered.
            self.tally.corrections += 1;
            _ = session.fail(id.expect("a JVM refused a send"), &refusal);
            return;
        }
        match (env.link.route(body, |name| self.router.route(name)), id) {
            (Routed::Deliver { endpoint, content }, _) => {
                let number = Shape::call_in(&decode(&content));
                env.unanswered.extend(id.map(|id| (id, number)));
                let next = self.environments[!side as usize].undelivered.pop_first();
                assert_eq!(next, Some(number), "a message is out of order");
                let is_for_it = match self.calls[number] {
                    LinkOp::Send(target, _) => id.is_none() && target.name() == *endpoint,
                    LinkOp::Ask(target, ..) => id.is_some() && target.name() == *endpoint,
                    _ => false,
                };
                assert!(is_for_it, "a message was misdelivered");
                self.tally.delivered += 1;
            }
            (Routed::Respond(answer), Some(id)) => _ = session.respond(id, answer),
            (Routed::Fail(text), Some(id)) => _ = session.fail(id, &text),
            (_, None) => {}
        }
    }

    fn check_outcome(&mut self, side: Side, number: usize, outcome: Result<Bytes, LinkError>) {
        assert!(self.unfinished.remove(&number), "a call finished twice");
        let env = &self.environments[side as usize];
        match (self.calls[number], outcome) {
            (_, Err(LinkError::Request(RequestError::Closed(_)))) if self.is_closed => {
                self.tally.cut_off += 1;
            }
            (LinkOp::Flush, Ok(_)) => assert_eq!(env.undelivered.range(..number).next(), None),
            (LinkOp::Send(..), Ok(_)) => {}
            (LinkOp::LookUp(target), Ok(_)) => assert!(target.exists()),
            (
                LinkOp::LookUp(target) | LinkOp::Ask(target, ..),
                Err(LinkError::Refused(RouteError::NotFound(name))),
            ) => assert!(!target.exists() && name == target.name()),
            (LinkOp::Ask(_, _, Reaction::Reply(_)), Ok(reply)) => {
                assert_eq!(env.jvm.and_then(|jvm| jvm.refusal(&reply)), None);
                assert_eq!(Shape::call_in(&decode(&reply)), number);
            }
            (
                LinkOp::Ask(_, _, Reaction::Throw | Reaction::Fail),
                Err(LinkError::Failed(error)),
            ) => {
                assert_eq!(error.message(), number.to_string());
                self.tally.exceptions += 1;
            }
            (call, outcome) => panic!("{call:?} finished with {outcome:?}"),
        }
    }
}

fn address(side: Side) -> RpcAddress {
    RpcAddress::new(["client", "server"][side as usize], 7077)
}

fn decode(bytes: &[u8]) -> JavaValue {
    JavaValue::decode(bytes, &JavaLimits::default()).unwrap()
}
