//! What holds for every sequence of calls on two links; `LinkScript::run` lists it.

use std::cell::RefCell;

use flintwire_protocol::connection::Response;
use flintwire_protocol::rpc::{
    EndpointAddress, JavaValue, Link, LinkAction, Outgoing, Recipient, RpcAddress,
};
use flintwire_sim::{LinkScript, LinkTally};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Runs seeded scripts, and gives a function that sums one of their counts.
fn run_all(prepare: fn(LinkScript) -> LinkScript) -> impl Fn(fn(&LinkTally) -> usize) -> usize {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    });
    let tallies = RefCell::new(Vec::new());
    let outcome = runner.run(&prop::collection::vec(any::<u8>(), 0..1000), |bytes| {
        let tally = prepare(LinkScript::from_bytes(&bytes)).run();
        tallies.borrow_mut().push(tally);
        Ok(())
    });
    outcome.unwrap();
    move |count| tallies.borrow().iter().map(count).sum()
}

#[test]
fn on_an_open_connection_every_message_arrives_once_and_in_order() {
    let sum = run_all(LinkScript::without_closing);
    assert_eq!(sum(|tally| tally.cut_off), 0);
    assert!(sum(|tally| tally.delivered) > 1000);
    assert!(sum(|tally| tally.exceptions) > 200);
    assert!(sum(|tally| tally.corrections) > 200);
}

#[test]
fn two_ends_that_have_no_room_for_each_others_probes_do_not_stall() {
    let sum = run_all(|script| script.without_closing().congested());
    assert!(sum(|tally| tally.delivered) > 1000);
}

#[test]
fn whenever_the_connection_closes_every_call_finishes_once() {
    let sum = run_all(|script| script);
    assert!(sum(|tally| tally.cut_off) > 200 && sum(|tally| tally.delivered) > 200);
}

#[test]
fn a_preloaded_link_leaves_nothing_in_the_log_of_a_jvm() {
    let sum = run_all(|script| script.without_closing().preloaded());
    assert!(sum(|tally| tally.delivered) > 1000);
    assert_eq!(sum(|tally| tally.corrections), 0);
}

#[test]
fn replies_of_one_class_share_one_urgent_probe() {
    let mut link = Link::new(None, RpcAddress::new("peer", 7077));
    for n in 0..3 {
        let reply = Outgoing::reply(JavaValue::case_object("com.example.Done"));
        link.reply(reply.unwrap(), n);
    }
    let Some(LinkAction::UrgentRpc { token, .. }) = link.poll_action() else {
        panic!("a probe is due");
    };
    assert!(link.poll_action().is_none());
    link.handle_outcome(token, Ok(Response::Rpc("".into())));
    for n in 0..3 {
        let action = link.poll_action();
        assert!(matches!(action, Some(LinkAction::Respond { token, .. }) if token == n));
    }
}

fn to_echo(value: JavaValue) -> Outgoing {
    let recipient = Recipient::new(None, &EndpointAddress::new("echo", None));
    recipient.unwrap().message(value).unwrap()
}

#[test]
fn a_send_outlives_its_caller_unless_1024_sends_wait_in_line() {
    let mut link = Link::new(None, RpcAddress::new("peer", 7077));
    let message = to_echo(JavaValue::case_object("com.example.Done"));
    for _ in 0..2000 {
        link.ask(message.clone(), ());
    }
    for _ in 0..1024 {
        assert!(link.keeps_abandoned_send());
        link.drop_abandoned(|()| false);
        link.send(message.clone(), ());
    }
    assert!(!link.keeps_abandoned_send());
    let Some(LinkAction::Rpc { token, .. }) = link.poll_action() else {
        panic!("a probe is due");
    };
    link.handle_outcome(token, Ok(Response::Rpc("".into())));
    assert!(link.keeps_abandoned_send());
}

#[test]
fn a_message_passes_no_probe_and_no_action_and_a_flush_waits_for_it() {
    let new_link = || Link::new(None, RpcAddress::new("peer", 7077));
    let (text, object) = (
        to_echo("hi".into()),
        to_echo(JavaValue::case_object("com.example.Done")),
    );
    for earlier in [&text, &object] {
        let mut link = new_link();
        assert!(link.try_pass(object.clone()).is_err());
        link.send(earlier.clone(), ());
        assert!(link.try_pass(text.clone()).is_err());
        let is_probing = matches!(link.poll_action(), Some(LinkAction::Rpc { .. }));
        assert_eq!(link.try_pass(text.clone()).is_err(), is_probing);
    }
    let mut link = new_link();
    let body = link.try_pass(text).unwrap().unwrap();
    assert!(body.ends_with(b"echo\xac\xed\0\x05t\0\x02hi"));
    link.flush(());
    assert!(matches!(link.poll_action(), Some(LinkAction::Rpc { .. })));
}
