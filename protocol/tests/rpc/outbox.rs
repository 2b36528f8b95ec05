//! One order for all messages to a peer, while connections to it come and go.

use std::collections::{BTreeSet, VecDeque};

use flintwire_protocol::rpc::{Choice, Outbox, OutboxAction};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// The connection that the peer opened. Those that this end dials count up from 1.
const INCOMING: usize = 0;

/// An outbox, and connections that each deliver at a pace of their own.
#[derive(Default)]
struct Network {
    outbox: Outbox<usize, usize>,
    /// What is on its way over each connection; `None` is a flush.
    in_flight: Vec<VecDeque<Option<usize>>>,
    is_connected: bool,
    closed: BTreeSet<usize>,
    sent: usize,
    arrived: Vec<usize>,
    /// Each message that was lost, with the connection whose close took it.
    failed: Vec<(usize, usize)>,
}

impl Network {
    fn new() -> Self {
        let mut network = Self::default();
        network.in_flight.push(VecDeque::new());
        network.outbox.handle_advertised(INCOMING);
        network
    }

    fn send(&mut self, came_on: Option<usize>) {
        match self.outbox.choose(came_on.as_ref()) {
            Choice::Send(connection) => self.transmit(connection, self.sent),
            Choice::Hold(_) => self.outbox.hold(self.sent, came_on),
            Choice::Dial => {
                self.outbox.handle_dialled(self.in_flight.len());
                self.in_flight.push(VecDeque::new());
                self.is_connected = false;
                return self.send(came_on);
            }
        }
        self.sent += 1;
    }

    fn transmit(&mut self, connection: usize, message: usize) {
        match self.closed.contains(&connection) {
            true => self.failed.push((message, connection)),
            false => self.in_flight[connection].push_back(Some(message)),
        }
    }

    fn connect(&mut self) {
        if let Some(&dialled) = self.outbox.dialled().filter(|_| !self.is_connected) {
            self.is_connected = true;
            self.outbox.handle_connected(&dialled);
            self.carry_out();
        }
    }

    fn close_dialled(&mut self) {
        if let Some(&dialled) = self.outbox.dialled() {
            self.closed.insert(dialled);
            let lost = self.in_flight[dialled].drain(..).flatten();
            self.failed.extend(lost.map(|message| (message, dialled)));
            self.outbox.handle_closed(&dialled);
            self.carry_out();
        }
    }

    fn deliver(&mut self, connection: usize) -> bool {
        match self.in_flight[connection].pop_front() {
            Some(Some(message)) => self.arrived.push(message),
            Some(None) => self.outbox.handle_flushed(),
            None => return false,
        }
        self.carry_out();
        true
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.outbox.poll_action() {
            match action {
                OutboxAction::Flush(connection) => self.in_flight[connection].push_back(None),
                OutboxAction::Send(connection, message) => self.transmit(connection, message),
            }
        }
    }

    fn finish(&mut self) {
        self.connect();
        while self.deliver(self.in_flight.len() - 1) || self.deliver(INCOMING) {}
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn each_message_arrives_in_order_or_fails_with_its_connection(
        steps in prop::collection::vec(0..6_u8, 0..200),
    ) {
        let mut network = Network::new();
        for step in steps {
            match step {
                0 => network.send(Some(INCOMING)),
                1 => network.send(None),
                2 => network.connect(),
                3 => network.close_dialled(),
                4 => _ = network.deliver(INCOMING),
                _ => _ = network.deliver(network.in_flight.len() - 1),
            }
        }
        network.finish();
        prop_assert!(network.arrived.is_sorted(), "{:?}", network.arrived);
        let failed = network.failed.iter().map(|&(message, _)| message);
        let mut ended = Vec::from_iter(failed.chain(network.arrived));
        ended.sort_unstable();
        prop_assert_eq!(ended, Vec::from_iter(0..network.sent));
    }
}

#[test]
fn a_switch_waits_for_the_dial_and_then_for_the_flush() {
    let mut network = Network::new();
    for came_on in [Some(INCOMING), None, Some(INCOMING)] {
        network.send(came_on);
    }
    network.connect();
    assert_eq!(network.in_flight, [vec![Some(0), None], vec![]]);
    while network.deliver(INCOMING) {}
    network.send(Some(INCOMING));
    assert_eq!(network.in_flight, [vec![], vec![Some(1), Some(2), Some(3)]]);
}

#[test]
fn a_failed_dial_fails_only_the_messages_that_have_no_other_way() {
    let mut network = Network::new();
    for came_on in [Some(INCOMING), None, Some(INCOMING)] {
        network.send(came_on);
    }
    network.close_dialled();
    network.send(Some(INCOMING));
    network.finish();
    assert_eq!(
        (network.arrived, network.failed),
        (vec![0, 2, 3], vec![(1, 1)])
    );
}

#[test]
fn with_no_other_connection_nothing_is_held() {
    let mut outbox = Outbox::<_, ()>::default();
    assert_eq!(outbox.choose(None), Choice::Dial);
    outbox.handle_dialled(1);
    assert_eq!(outbox.choose(None), Choice::Send(1));
}

#[test]
fn abandoned_messages_do_not_pile_up() {
    let mut outbox = Outbox::default();
    outbox.handle_dialled(1);
    for message in 0..10_000 {
        outbox.drop_abandoned(|message| message % 1000 != 0);
        outbox.hold(message, None);
    }
    outbox.handle_connected(&1);
    let released = Vec::from_iter(std::iter::from_fn(|| outbox.poll_action()));
    assert!(released.len() < 100);
    assert!((0..10).all(|n| released.contains(&OutboxAction::Send(1, n * 1000))));
}

#[test]
fn each_switch_keeps_1024_sends_whose_callers_may_go() {
    let mut outbox = Outbox::<_, ()>::default();
    for end in [
        Outbox::handle_closed,
        Outbox::handle_connected,
        Outbox::handle_closed,
    ] {
        outbox.handle_dialled(1);
        assert_eq!((0..2000).filter(|_| outbox.count_held_send()).count(), 1024);
        end(&mut outbox, &1);
    }
}
