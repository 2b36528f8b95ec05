use flintwire_protocol::rpc::{
    Admission, Inbox, InboxLimits, RemoteException, RouteError, Router, Ticket, VERIFIER,
};

fn waiting(admission: Admission) -> Ticket {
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
    let mut inbox = Inbox::new(InboxLimits::default().max_messages(2));
    let admissions: Vec<_> = (0..6).map(|n| inbox.push(n, 1)).collect();
    assert_eq!(admissions[..2], [Admission::Queued; 2]);
    assert_eq!(inbox.withdraw(waiting(admissions[3])), Some(3));
    assert_eq!(inbox.leave(waiting(admissions[4])), None);
    inbox.close();
    assert_eq!(inbox.push(6, 1), Admission::Closed);
    assert_eq!(drain(&mut inbox), [0, 1, 2, 4, 5]);
}

#[test]
fn one_message_may_pass_the_limit_on_bytes() {
    let mut inbox = Inbox::new(InboxLimits::default().max_bytes(10));
    assert_eq!(inbox.push(0, 1000), Admission::Queued);
    let tickets = [1, 2].map(|n| waiting(inbox.push(n, 10)));
    inbox.take(1, &mut Vec::new());
    assert_eq!(
        tickets.map(|ticket| inbox.is_waiting(ticket)),
        [false, true]
    );
    assert_eq!(inbox.withdraw(tickets[0]), None);
}

#[test]
fn the_backlog_is_bounded_and_frees_up() {
    let mut inbox = Inbox::new(InboxLimits::default().max_messages(1).max_backlog(1000));
    for _ in 0..2 {
        assert_eq!(inbox.push(0, 0), Admission::Queued);
        let tickets = [1, 2, 3].map(|n| waiting(inbox.push(n, 300)));
        assert_eq!(
            tickets.map(|ticket| inbox.leave(ticket)),
            [None, None, Some(3)]
        );
        assert_eq!(drain(&mut inbox), [0, 1, 2]);
    }
}

#[test]
fn a_stalled_inbox_refuses_until_its_endpoint_moves() {
    let mut inbox = Inbox::new(InboxLimits::default().max_messages(1));
    assert_eq!(inbox.push(0, 0), Admission::Queued);
    waiting(inbox.push(1, 0));
    assert!(!inbox.refuses());
    inbox.handle_stall();
    assert!(inbox.refuses());
    inbox.take(1, &mut Vec::new());
    assert!(!inbox.refuses());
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
        assert!(router.exists(name));
    }
    assert_eq!(router.unregister("a"), Some(1));
    assert!(!router.exists("a"));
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
