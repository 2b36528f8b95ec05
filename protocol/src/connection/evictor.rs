//! Which connection a server closes when it is short of room.
//!
//! Invariant: a connection is closed for its silence only if it has stayed idle since the survey
//! that found it so, and only after its grace period.
//!
//! Progress: a survey is renewed while the shortage lasts, so a connection that stays idle is
//! found. Each eviction for memory takes one frame out of the budget, until the rest fit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::{Duration, Instant};

use super::{ConnectionError, Idleness, Session};

/// Chooses the connections that a server closes to make room for others. `K` names a connection.
///
/// In a [`Shortage`], make a [`survey`](Self::survey) if it [wants one](Self::wants_survey). Then
/// [`poll_eviction`](Self::poll_eviction), and [`apply`](Eviction::apply) the answer to that
/// connection's session. If there is no answer and the shortage lasts, try again a little later.
#[derive(Debug)]
pub struct Evictor<K> {
    /// The idle connections of the latest survey, with the first to be closed on top.
    idle: BinaryHeap<Reverse<(Idleness, K)>>,
    surveyed_at: Option<Instant>,
    frames: BTreeMap<K, PartialFrame>,
    frame_bytes: usize,
    max_frame_bytes: usize,
    /// Counts the changes to `frames`, and so orders them.
    frame_updates: u64,
}

/// What a server has too little of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// Room for a new connection. Any idle connection may be closed, in the order of [`Idleness`].
    Connections,
    /// File descriptors to keep in reserve. Only a connection that was never used may be closed.
    SpareDescriptors,
    /// Memory for frames that have arrived only in part. If they exceed their budget, the connection
    /// whose frame has not grown for longest is closed. A frame that is alone may have any size.
    FrameMemory,
}

/// An order to close one connection.
#[derive(Debug)]
#[must_use]
pub struct Eviction<K> {
    connection: K,
    /// What the survey found, if the connection is closed for being idle.
    surveyed: Option<Idleness>,
}

#[derive(Debug)]
struct PartialFrame {
    len: usize,
    last_update: u64,
}

impl<K: Clone + Ord> Evictor<K> {
    /// An evictor that allows the partial frames of all connections this many bytes.
    pub fn new(max_partial_frame_bytes: usize) -> Self {
        Self {
            idle: BinaryHeap::new(),
            surveyed_at: None,
            frames: BTreeMap::new(),
            frame_bytes: 0,
            max_frame_bytes: max_partial_frame_bytes,
            frame_updates: 0,
        }
    }

    /// Whether `shortage` calls for a new [`survey`](Self::survey). One is good for 50 ms, so a flood
    /// of new connections shares its cost.
    pub fn wants_survey(&self, shortage: Shortage, now: Instant) -> bool {
        shortage != Shortage::FrameMemory
            && (self.surveyed_at).is_none_or(|at| now - at >= SURVEY_LIFE)
    }

    /// Takes the [`Session::idleness`] of every connection that is idle, in place of the last survey.
    pub fn survey(&mut self, idle: impl IntoIterator<Item = (K, Idleness)>, now: Instant) {
        let idle = idle.into_iter();
        self.idle = idle
            .map(|(key, idleness)| Reverse((idleness, key)))
            .collect();
        self.surveyed_at = Some(now);
    }

    /// Records a change in the [`Session::partial_frame_len`] of `connection`. Give zero when the
    /// connection ends.
    pub fn set_partial_frame(&mut self, connection: K, len: usize) {
        self.frame_updates += 1;
        let last_update = self.frame_updates;
        let old = match len {
            0 => self.frames.remove(&connection),
            _ => (self.frames).insert(connection, PartialFrame { len, last_update }),
        };
        self.frame_bytes = self.frame_bytes + len - old.map_or(0, |old| old.len);
    }

    /// The next connection to close for `shortage`, if one may be closed now.
    pub fn poll_eviction(&mut self, shortage: Shortage, now: Instant) -> Option<Eviction<K>> {
        match shortage {
            Shortage::Connections => self.next_idle(now, |_| true),
            Shortage::SpareDescriptors => self.next_idle(now, |idle| !idle.has_been_used()),
            Shortage::FrameMemory => self.next_stalled(),
        }
    }

    fn next_idle(&mut self, now: Instant, may_close: fn(&Idleness) -> bool) -> Option<Eviction<K>> {
        let Reverse((first, _)) = self.idle.peek()?;
        if now < first.closable_at() || !may_close(first) {
            return None;
        }
        let Reverse((idleness, connection)) = self.idle.pop()?;
        Some(Eviction {
            connection,
            surveyed: Some(idleness),
        })
    }

    fn next_stalled(&mut self) -> Option<Eviction<K>> {
        if self.frame_bytes <= self.max_frame_bytes || self.frames.len() == 1 {
            return None;
        }
        let (stalest, _) = (self.frames.iter()).min_by_key(|(_, frame)| frame.last_update)?;
        let connection = stalest.clone();
        self.set_partial_frame(connection.clone(), 0);
        Some(Eviction {
            connection,
            surveyed: None,
        })
    }
}

impl<K> Eviction<K> {
    /// The connection to close.
    pub fn connection(&self) -> &K {
        &self.connection
    }

    /// Aborts that connection's session, unless it has been in use since the survey. If this says
    /// false, poll for another eviction.
    pub fn apply<T, P>(self, session: &mut Session<T, P>) -> bool {
        match self.surveyed {
            None => session.abort(ConnectionError::FrameMemory),
            surveyed if surveyed == session.idleness() => session.abort(ConnectionError::Idle),
            Some(_) => return false,
        }
        true
    }
}

const SURVEY_LIFE: Duration = Duration::from_millis(50);
