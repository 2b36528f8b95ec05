//! A client and a server of endpoints on `std::net`, each a `Link` on a `Session`.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use bytes::Bytes;
use flintwire_protocol::connection::{
    Call, ConnectionConfig, Request, Session, SessionEvent, Transmit,
};
use flintwire_protocol::rpc::{
    JavaValue, Link, LinkAction, LinkError, Outgoing, Recipient, RemoteException, RouteError,
    Routed, Router, RpcAddress,
};

use crate::read;

/// Writes if there is output, and otherwise waits for input.
fn transfer<T>(session: &mut Session<T>, socket: &mut TcpStream) {
    if let Some(Transmit::Bytes { segments, .. }) = session.poll_transmit(Instant::now()) {
        let written = socket.write(&segments[0]).unwrap();
        return session.handle_written(written, Instant::now());
    }
    let mut buffer = [0; 100];
    (socket.set_read_timeout(Some(Duration::from_secs(60)))).unwrap();
    match socket.read(&mut buffer).unwrap() {
        0 => session.handle_eof(),
        len => session.handle_input(&buffer[..len], Instant::now()),
    }
}

/// Serves `recall`, which answers an ask with the latest message that it was sent.
fn serve(listener: &TcpListener) {
    let (mut socket, peer) = listener.accept().unwrap();
    let mut session = Session::<()>::new(ConnectionConfig::default(), Instant::now());
    let mut link = Link::new(Some(listener.local_addr().unwrap().into()), peer.into());
    let (mut router, mut latest) = (Router::default(), None::<Bytes>);
    router.register("recall", ()).unwrap();
    loop {
        match session.poll_event() {
            Some(SessionEvent::OneWay { id, body }) => {
                if let Routed::Deliver { content, .. } = link.route(body, |n| router.route(n)) {
                    latest = Some(content);
                }
                session.finish_one_way(id);
            }
            Some(SessionEvent::Request {
                id,
                request: Request::Rpc(body),
            }) => match (link.route(body, |name| router.route(name)), &latest) {
                (Routed::Deliver { .. }, Some(latest)) => {
                    link.reply(Outgoing::reply(read(latest)).unwrap(), id);
                }
                (Routed::Deliver { .. }, None) => {
                    let trace = RemoteException::trace_of(&io::Error::other("nothing yet"));
                    session.fail(id, &trace).unwrap();
                }
                (Routed::Respond(body), _) => session.respond(id, body).unwrap(),
                (Routed::Fail(text), _) => session.fail(id, &text).unwrap(),
            },
            Some(SessionEvent::Closed(_)) => return,
            Some(_) => {}
            None => transfer(&mut session, &mut socket),
        }
        if let Some(LinkAction::Respond { body, token }) = link.poll_action() {
            session.respond(token, body).unwrap();
        }
    }
}

#[test]
fn two_blocking_programs_look_up_send_ask_and_fail_in_the_order_of_the_calls() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let address = RpcAddress::from(listener.local_addr().unwrap());
    let server = std::thread::spawn(move || serve(&listener));

    let uri = format!("spark://recall@{address}").parse().unwrap();
    let recall = Recipient::new(None, &uri).unwrap();
    let message = |value: JavaValue| recall.message(value).unwrap();
    let mut session: Session<_> = Session::new(ConnectionConfig::default(), Instant::now());
    let mut link = Link::new(None, address);
    link.look_up("recall", 0);
    link.look_up("absent", 1);
    link.ask(message("too early".into()), 2);
    // The class has to be tried out first, and the ask must not overtake it.
    link.send(message(JavaValue::case_object("com.example.Note")), 3);
    link.ask(message("now".into()), 4);

    let mut outcomes = [const { None }; 5];
    while outcomes.iter().any(Option::is_none) {
        match link.poll_action() {
            Some(LinkAction::Rpc { body, token }) => {
                session.submit(Call::Rpc(body), token).unwrap();
            }
            Some(LinkAction::OneWay { body, token }) => {
                session.submit(Call::OneWay(body), token).unwrap();
            }
            Some(LinkAction::Finished { token, outcome }) => outcomes[token] = Some(outcome),
            Some(other) => panic!("{other:?}"),
            None => match session.poll_event() {
                Some(SessionEvent::Completed { token, outcome, .. }) => {
                    link.handle_outcome(token, outcome);
                }
                Some(event) => assert!(matches!(event, SessionEvent::Established), "{event:?}"),
                None => transfer(&mut session, &mut socket),
            },
        }
    }
    drop(socket);
    server.join().unwrap();

    let [found, absent, early, sent, recalled] = outcomes.map(Option::unwrap);
    assert!(found.is_ok() && sent.is_ok());
    assert!(matches!(
        absent,
        Err(LinkError::Refused(RouteError::NotFound(_)))
    ));
    assert!(matches!(early, Err(LinkError::Failed(e)) if e.to_string().contains("nothing yet")));
    let recalled = read(&recalled.unwrap());
    assert_eq!(recalled.root().as_case_object(), Some("com.example.Note"));
}
