use std::time::{Duration, Instant};

use flintwire_protocol::rpc::Sender::{CanBeRefused, MustWait, Nobody};
use flintwire_protocol::rpc::{
    Admission, Inbox, InboxLimits, RemoteException, RouteError, Router, Ticket, VERIFIER, Wait,
};

const SECOND: Duration = Duration::from_secs(1);

fn inbox(limits: impl FnOnce(InboxLimits) -> InboxLimits) -> (Inbox<u32>, Instant) {
    (
        Inbox::new(limits(InboxLimits::default()), SECOND),
        Instant::now(),
    )
}

fn waiting(admission: Admission<u32>) -> Ticket {
    match admission {
        Admission::Waiting(ticket) => ticket,
        other => panic!("{other:?}"),
    }
}

fn drain(inbox: &mut Inbox<u32>) -> Vec<u32> {
    let mut all = Vec::new();
    while !inbox.is_empty() {
        inbox.take(3, &mut all);
    }
    all
}

#[test]
fn waiting_messages_keep_their_order_and_survive_a_close() {
    let (mut inbox, now) = inbox(|limits| limits.max_messages(2));
    let admissions: Vec<_> = (0..6).map(|n| inbox.push(n, 1, MustWait, now)).collect();
    assert_eq!(admissions[..2], [Admission::Queued; 2]);
    assert_eq!(inbox.withdraw(waiting(admissions[3])), Some(3));
    inbox.leave(waiting(admissions[4]));
    inbox.close();
    assert_eq!(inbox.push(6, 1, MustWait, now), Admission::Closed(6));
    assert_eq!(drain(&mut inbox), [0, 1, 2, 4, 5]);
}

#[test]
fn one_message_may_pass_the_limit_on_bytes() {
    let (mut inbox, now) = inbox(|limits| limits.max_bytes(10));
    assert_eq!(inbox.push(0, 1000, MustWait, now), Admission::Queued);
    let tickets = [1, 2].map(|n| waiting(inbox.push(n, 10, MustWait, now)));
    inbox.take(1, &mut Vec::new());
    assert_eq!(
        tickets.map(|ticket| inbox.is_waiting(ticket)),
        [false, true]
    );
    assert_eq!(inbox.withdraw(tickets[0]), None);
}

#[test]
fn a_full_backlog_drops_nothing_and_holds_back_new_connections() {
    let (mut inbox, now) = inbox(|limits| limits.max_messages(1).max_backlog(1000));
    for _ in 0..2 {
        assert_eq!(inbox.push(0, 0, MustWait, now), Admission::Queued);
        let tickets = [1, 2, 3].map(|n| waiting(inbox.push(n, 300, MustWait, now)));
        assert!(inbox.admits_connections(), "their senders are held back");
        let admits = tickets.map(|ticket| {
            inbox.leave(ticket);
            inbox.leave(ticket);
            inbox.admits_connections()
        });
        assert_eq!(admits, [true, false, false]);
        assert_eq!(inbox.push(4, 0, Nobody, now), Admission::Queued);
        assert_eq!(drain(&mut inbox), [0, 1, 2, 3, 4]);
        assert!(inbox.admits_connections());
    }
}

#[test]
fn events_fill_the_backlog_too_but_not_that_of_a_stopped_endpoint() {
    let (mut inbox, now) = inbox(|limits| limits.max_messages(1).max_backlog(1000));
    let admits = [0, 1, 2].map(|n| {
        assert_eq!(inbox.push(n, 244, Nobody, now), Admission::Queued);
        inbox.admits_connections()
    });
    assert_eq!(admits, [true, true, false]);
    inbox.close();
    assert!(inbox.admits_connections());
}

#[test]
fn an_endpoint_stalls_a_second_after_it_last_finished_and_until_it_moves() {
    let (mut inbox, start) = inbox(|limits| limits.max_messages(1));
    let at = |millis| start + Duration::from_millis(millis);
    assert_eq!(inbox.push(0, 0, CanBeRefused, at(0)), Admission::Queued);
    let ask = waiting(inbox.push(1, 0, CanBeRefused, at(5000)));
    let send = waiting(inbox.push(2, 0, MustWait, at(5000)));

    assert_eq!(inbox.check(ask, Some(at(0)), at(5000)), Wait::For(SECOND));
    assert_eq!(
        inbox.check(ask, Some(at(5500)), at(6000)),
        Wait::For(SECOND / 2)
    );
    assert_eq!(inbox.check(ask, Some(at(5500)), at(6500)), Wait::Refused(1));
    assert_eq!(inbox.check(send, None, at(9000)), Wait::For(Duration::MAX));
    assert_eq!(
        inbox.push(3, 0, CanBeRefused, at(9000)),
        Admission::Refused(3)
    );
    waiting(inbox.push(4, 0, MustWait, at(9000)));

    inbox.take(1, &mut Vec::new());
    assert_eq!(inbox.check(send, None, at(9000)), Wait::Admitted);
    waiting(inbox.push(5, 0, CanBeRefused, at(9000)));
    assert_eq!(drain(&mut inbox), [2, 4, 5]);
}

#[test]
fn a_name_has_one_owner_until_it_is_freed() {
    let mut router = Router::default();
    router.register("a", 1).unwrap();
    for name in ["a", VERIFIER] {
        assert_eq!(
            router.register(name, 2),
            Err(RouteError::Taken(name.into()))
        );
    }
    assert_eq!(router.unregister("a"), Some(1));
    assert_eq!(router.route("a"), Err(RouteError::NotFound("a".into())));
    router.register("a", 3).unwrap();
    assert_eq!(router.stop(), [3]);
    assert_eq!(router.route("a"), Err(RouteError::Stopped));
    assert_eq!(router.register("b", 4), Err(RouteError::Stopped));
}

#[test]
fn a_refusal_is_recognized_by_the_asker_of_that_endpoint_only() {
    use RouteError::*;
    for refusal in [NotFound("a".into()), Full("a".into()), Stopped] {
        let failure = RemoteException::from_trace(&(refusal.to_trace() + "\n\tat a.B.c(B.java)"));
        assert_eq!(
            RouteError::reported_by(&failure, "b").is_some(),
            refusal == Stopped
        );
        assert_eq!(RouteError::reported_by(&failure, "a"), Some(refusal));
    }
}
