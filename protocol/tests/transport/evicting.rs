//! Which connections a server that is short of room closes, and when.

use std::time::{Duration, Instant};

use flintwire_protocol::connection::*;
use flintwire_sim::SessionPair;

type Pair = SessionPair<()>;

const MILLISECOND: Duration = Duration::from_millis(1);

/// The server ends of some pairs, named by their indices.
struct Server {
    pairs: Vec<Pair>,
    evictor: Evictor<usize>,
    now: Instant,
}

impl Server {
    fn with_connections(count: usize) -> Self {
        let mut pairs: Vec<_> = (0..count)
            .map(|_| Pair::new(ConnectionConfig::default()))
            .collect();
        for pair in &mut pairs {
            pair.settle();
        }
        Self {
            now: pairs[count - 1].now,
            evictor: Evictor::new(10),
            pairs,
        }
    }

    /// Has the client of connection `index` send a message, which the server handles at once.
    fn exchange(&mut self, index: usize) {
        let id = self.request(index);
        self.pairs[index].server.session.respond(id, "").unwrap();
        self.pairs[index].settle();
    }

    fn request(&mut self, index: usize) -> InboundId {
        let pair = &mut self.pairs[index];
        pair.now = self.now;
        let call = Call::Rpc("".into());
        pair.client.session.submit(call, ()).unwrap();
        pair.settle();
        match pair.server.events.pop_back() {
            Some(SessionEvent::Request { id, .. }) => id,
            other => panic!("{other:?}"),
        }
    }

    /// The connection that is closed for `shortage`, `millis` from now.
    fn evict_after(&mut self, millis: u32, shortage: Shortage) -> Option<usize> {
        self.now += millis * MILLISECOND;
        if self.evictor.wants_survey(shortage, self.now) {
            let idle = (self.pairs.iter().enumerate())
                .filter_map(|(index, pair)| Some((index, pair.server.session.idleness()?)));
            self.evictor.survey(idle, self.now);
        }
        loop {
            let eviction = self.evictor.poll_eviction(shortage, self.now)?;
            let index = *eviction.connection();
            let pair = &mut self.pairs[index];
            if eviction.apply(&mut pair.server.session) {
                let cause = match shortage {
                    Shortage::FrameMemory => ConnectionError::FrameMemory,
                    _ => ConnectionError::Idle,
                };
                let call = pair.server.session.submit(Call::Rpc("".into()), ());
                assert_eq!(call, Err(SendError::Closed(cause)));
                return Some(index);
            }
        }
    }
}

#[test]
fn the_unused_go_first_then_the_longest_silent_and_never_the_busy() {
    let mut server = Server::with_connections(4);
    server.request(0);
    server.exchange(2);
    server.now += MILLISECOND;
    server.exchange(1);
    let evicted = [0, 199, 799, 1, 0, 1, 60_000]
        .map(|millis| server.evict_after(millis, Shortage::Connections));
    assert_eq!(evicted, [None, Some(3), None, Some(2), None, Some(1), None]);
}

#[test]
fn spare_descriptors_cost_only_connections_that_were_never_used() {
    let mut server = Server::with_connections(2);
    server.exchange(0);
    let evicted = [5000, 5000].map(|millis| server.evict_after(millis, Shortage::SpareDescriptors));
    assert_eq!(evicted, [Some(1), None]);
}

#[test]
fn a_connection_that_was_used_since_the_survey_is_spared() {
    let mut server = Server::with_connections(3);
    assert_eq!(server.evict_after(200, Shortage::Connections), Some(0));
    server.exchange(1);
    assert_eq!(server.evict_after(0, Shortage::Connections), Some(2));
    let wants = |millis: u32| {
        (server.evictor).wants_survey(Shortage::Connections, server.now + millis * MILLISECOND)
    };
    assert_eq!([49, 50].map(wants), [false, true]);
}

#[test]
fn a_connection_whose_slow_answer_has_just_been_given_is_spared() {
    let mut server = Server::with_connections(1);
    let id = server.request(0);
    let session = &mut server.pairs[0].server.session;
    session.respond(id, "not yet written").unwrap();
    assert_eq!(server.evict_after(5000, Shortage::Connections), None);
}

#[test]
fn stalled_frames_make_way_for_those_that_grow() {
    let (growing, stalled, done) = (0, 1, 2);
    let mut server = Server::with_connections(3);
    for (index, len) in [
        (growing, 1),
        (stalled, 2),
        (done, 9),
        (done, 0),
        (growing, 8),
    ] {
        server.evictor.set_partial_frame(index, len);
    }
    assert_eq!(server.evict_after(0, Shortage::FrameMemory), None);
    server.evictor.set_partial_frame(growing, 11);
    let evicted = [0, 0].map(|millis| server.evict_after(millis, Shortage::FrameMemory));
    assert_eq!(evicted, [Some(stalled), None]);
}
