//! Follows every connection of a capture, and hands out their events in the order of the packets
//! that completed them.
//!
//! A connection with a hole may yet yield events for packets that have already been read, so the
//! events of all connections wait until the oldest hole is settled. A hole is given up after a few
//! seconds or megabytes, which bounds both the waiting segments and the waiting events.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use lru::LruCache;

use super::conversation::Conversation;
use super::event::{Event, Stamp};
use super::framing::Options;
use super::packets::Packet;

/// The two ends of a connection, sorted.
type Ends = [SocketAddr; 2];

pub(super) struct Timeline {
    options: Options,
    now: Stamp,
    /// A closed connection stays until room is needed, so that a late repeat is known as one.
    conversations: LruCache<Ends, Conversation>,
    memory: u64,
    max_memory: u64,
    holes: BTreeSet<(Stamp, Ends)>,
    /// Events not yet listed, sorted by stamp and then in the order that they were found.
    waiting: BTreeMap<(Stamp, u64), Event>,
    event_count: u64,
}

impl Timeline {
    /// `max_memory` bounds what the connections hold. Beyond it, the longest idle are forgotten.
    pub(super) fn new(options: Options, max_memory: u64) -> Self {
        Self {
            options,
            now: Stamp::default(),
            conversations: LruCache::unbounded(),
            memory: 0,
            max_memory,
            holes: BTreeSet::new(),
            waiting: BTreeMap::new(),
            event_count: 0,
        }
    }

    pub(super) fn handle(&mut self, packet: Packet) -> io::Result<()> {
        let time = packet.time.unwrap_or(self.now.time);
        if !(time..time.saturating_add(MAX_JITTER)).contains(&self.now.time) {
            self.now.time = time;
        }
        if let Some(segment) = packet.segment {
            self.now.position += segment.payload.len() as u64 + PACKET_OVERHEAD;
            let (now, (from, to)) = (self.now, (segment.from, segment.to));
            self.update([from.min(to), from.max(to)], |conversation, events| {
                conversation.handle(segment, now, events)
            })?;
        }
        while let Some(&(since, ends)) = self.holes.first()
            && self.is_overdue(since)
        {
            self.update(ends, Conversation::give_up)?;
        }
        while self.memory > self.max_memory
            && let Some((ends, conversation)) = self.conversations.pop_lru()
        {
            self.memory -= conversation.memory();
            if let Some(since) = conversation.waiting_since() {
                self.holes.remove(&(since, ends));
            }
            let mut events = Vec::new();
            conversation.forget(self.now, &mut events)?;
            self.enqueue(events);
        }
        Ok(())
    }

    /// The capture has ended.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.holes.clear();
        let mut events = Vec::new();
        while let Some((_, mut conversation)) = self.conversations.pop_lru() {
            conversation.finish(self.now, &mut events)?;
        }
        self.enqueue(events);
        Ok(())
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        let first = self.waiting.first_entry()?;
        let is_due = (self.holes.first()).is_none_or(|&(since, _)| first.key().0 <= since);
        is_due.then(|| first.remove())
    }

    /// Changes one conversation, and keeps the totals and the list of holes true.
    fn update(
        &mut self,
        ends: Ends,
        change: impl FnOnce(&mut Conversation, &mut Vec<Event>) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(known) = self.conversations.peek(&ends) {
            self.memory -= known.memory();
            if let Some(since) = known.waiting_since() {
                self.holes.remove(&(since, ends));
            }
        }
        let new = || Conversation::new(ends, self.options);
        let conversation = self.conversations.get_or_insert_mut(ends, new);
        let mut events = Vec::new();
        change(conversation, &mut events)?;
        self.memory += conversation.memory();
        (self.holes).extend(conversation.waiting_since().map(|since| (since, ends)));
        self.enqueue(events);
        Ok(())
    }

    fn enqueue(&mut self, events: Vec<Event>) {
        for event in events {
            self.event_count += 1;
            self.waiting.insert((event.stamp, self.event_count), event);
        }
    }

    fn is_overdue(&self, since: Stamp) -> bool {
        self.now.time.saturating_sub(since.time) > MAX_WAIT
            || self.now.position - since.position > MAX_WAITING_BYTES
            || self.waiting.len() > MAX_WAITING_EVENTS
    }
}

/// Packets that pass through different cores are stamped slightly out of order. A packet that is
/// less than this before the previous one takes that one's time; a larger step is the clock's.
const MAX_JITTER: Duration = Duration::from_millis(10);

/// Linux retransmits after 0.2, 0.6, 1.4 and 3 seconds.
const MAX_WAIT: Duration = Duration::from_secs(4);

/// Five times Linux's largest default receive window.
const MAX_WAITING_BYTES: u64 = 32 << 20;
const MAX_WAITING_EVENTS: usize = 1 << 16;

/// What holding a segment costs beyond its payload.
const PACKET_OVERHEAD: u64 = 256;
