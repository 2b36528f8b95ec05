//! The peer's requests for chunks and streams. They are called lookups, because the caller has to
//! find their data.
//!
//! Answers leave in the order of the requests, as Spark's do. The wire demands that of streams, and a
//! client that reads large chunks one after another would hang without it.

use std::collections::VecDeque;

use super::inbound::ReplyTo;
use super::outgoing::Outgoing;
use super::{InboundId, Request};

pub(super) struct Lookups<P> {
    /// Not yet handed out.
    waiting: VecDeque<(InboundId, ReplyTo)>,
    /// Handed out, in the order of their ids. The first has no answer yet.
    started: VecDeque<(InboundId, Stage<P>)>,
    /// Of the names in both queues, and of the answers that wait for an earlier one.
    weight: usize,
    early_answers: usize,
    window: Window,
}

enum Stage<P> {
    Open(ReplyTo),
    /// Its answer is being built.
    Claimed,
    Answered(Box<Outgoing<P>>),
}

/// How many lookups may have started at once.
struct Window {
    len: usize,
    min: usize,
    max: usize,
    /// What their answers may weigh together, going by the recent ones.
    max_weight: usize,
    recent_weight: usize,
}

impl<P> Lookups<P> {
    pub(super) fn new(concurrent: usize, max_weight: usize) -> Self {
        Self {
            waiting: VecDeque::new(),
            started: VecDeque::new(),
            weight: 0,
            early_answers: 0,
            window: Window {
                len: concurrent,
                min: concurrent,
                max: concurrent,
                max_weight,
                recent_weight: 0,
            },
        }
    }

    /// Takes effect with the next answer, which shows how large answers are.
    pub(super) fn allow_concurrent(&mut self, count: usize) {
        self.window.max = count.max(self.window.min);
    }

    pub(super) fn push(&mut self, id: InboundId, reply_to: ReplyTo) {
        self.weight += reply_to.weight();
        self.waiting.push_back((id, reply_to));
    }

    /// Whether one waits for nothing but room in the output.
    pub(super) fn has_due(&self) -> bool {
        !self.waiting.is_empty() && self.started.len() < self.window.len
    }

    /// Whether some wait for the caller to answer an earlier one.
    pub(super) fn are_held_up(&self) -> bool {
        self.early_answers > 0 || (!self.waiting.is_empty() && !self.has_due())
    }

    pub(super) fn start(&mut self) -> Option<(InboundId, Request)> {
        let (id, reply_to) = self.waiting.pop_front()?;
        let request = match &reply_to {
            ReplyTo::Chunk(chunk) => Request::Chunk(*chunk),
            ReplyTo::Stream(name) => Request::Stream(name.to_string()),
            _ => unreachable!("only chunks and streams are looked up"),
        };
        self.started.push_back((id, Stage::Open(reply_to)));
        Some((id, request))
    }

    /// Claims the right to [answer](Self::answer) `id`.
    pub(super) fn claim(&mut self, id: InboundId) -> Option<ReplyTo> {
        let position = self.position(id)?;
        let stage = &mut self.started[position].1;
        match std::mem::replace(stage, Stage::Claimed) {
            Stage::Open(reply_to) => {
                self.weight -= reply_to.weight();
                Some(reply_to)
            }
            answered => {
                *stage = answered;
                None
            }
        }
    }

    /// Gives `answer` back if it is its turn to leave; then see [`Self::next_answer`].
    pub(super) fn answer(&mut self, id: InboundId, answer: Outgoing<P>) -> Option<Outgoing<P>> {
        self.window.adapt(answer.weight());
        let position = self.position(id)?;
        if position == 0 {
            self.started.pop_front();
            return Some(answer);
        }
        self.weight += answer.weight();
        self.early_answers += 1;
        self.started[position].1 = Stage::Answered(answer.into());
        None
    }

    /// An answer that was given early, and whose turn has come.
    pub(super) fn next_answer(&mut self) -> Option<Outgoing<P>> {
        let (_, Stage::Answered(_)) = self.started.front()? else {
            return None;
        };
        let (_, Stage::Answered(answer)) = self.started.pop_front()? else {
            return None;
        };
        self.weight -= answer.weight();
        self.early_answers -= 1;
        Some(*answer)
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len() + self.started.len()
    }

    pub(super) fn has_started(&self) -> bool {
        !self.started.is_empty()
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    fn position(&self, id: InboundId) -> Option<usize> {
        (self.started.binary_search_by_key(&id, |(id, _)| *id)).ok()
    }
}

impl Window {
    /// One large answer narrows the window at once, and small ones widen it slowly.
    fn adapt(&mut self, answer_weight: usize) {
        self.recent_weight = answer_weight.max(self.recent_weight - self.recent_weight / 32);
        self.len = (self.max_weight / self.recent_weight.max(1)).clamp(self.min, self.max);
    }
}
