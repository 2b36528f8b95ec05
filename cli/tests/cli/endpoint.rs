use std::collections::BTreeMap;

use flintwire_tokio::rpc::{
    BoxError, Endpoint, JavaObject, JavaValue, Peer, Responder, RpcConfig, RpcEnv,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::support::*;

struct Wrapper(Vec<Responder<JavaValue>>);

impl Endpoint for Wrapper {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn receive_and_reply(
        &mut self,
        message: JavaValue,
        _: &Peer,
        asker: Responder<JavaValue>,
    ) -> Result<(), BoxError> {
        match message.as_str() {
            Some("fail") => asker.fail("no\x1b[2J"),
            Some("never") => self.0.push(asker),
            _ => asker.reply(JavaObject::new("a.Box").field("got", message).into()),
        }
        Ok(())
    }
}

fn serve() -> (Runtime, RpcEnv, String) {
    let runtime = Runtime::new().unwrap();
    let env = runtime.block_on(async {
        let transport = flintwire_tokio::transport(Default::default());
        RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default())
            .await
            .unwrap()
    });
    let uri = env
        .register("box", Wrapper(Vec::new()))
        .unwrap()
        .address()
        .to_string();
    (runtime, env, uri)
}

#[test]
fn ping_says_whether_the_endpoint_or_the_host_is_missing() {
    let (runtime, env, uri) = serve();
    assert!(success(&run(&["ping", &uri])).starts_with(&format!("{uri} is there: time=")));
    assert_failure(
        &run(&["ping", &uri.replace("box", "bag")]),
        1,
        "cannot find endpoint",
    );
    for port in [
        uri.replace("box@", ""),
        uri.replace("spark://box@", ""),
        uri.replace("spark://box@", "SPARK://"),
    ] {
        assert!(success(&run(&["ping", &port])).contains(" is an RPC environment: no credentials"));
    }
    assert_failure(&run(&["ping", "localhost"]), 2, "it has no port");
    let web_ui = uri.replace("spark://box@", "http://");
    assert_failure(&run(&["ping", &web_ui]), 2, "this is a web address");
    runtime.block_on(env.shutdown(std::time::Duration::ZERO));
    assert_failure(&run(&["ping", &uri]), 1, "cannot connect to 127.0.0.1:");
}

#[test]
fn ask_prints_the_reply_as_json_or_says_why_not() {
    let (_runtime, _env, uri) = serve();
    let reply = |got| format!("{{\"@class\":\"a.Box\",\"got\":\"{got}\"}}\n");
    assert_eq!(success(&run(&["ask", &uri, "é\n"])), reply(r"é\n"));
    assert_eq!(
        success(&run(&["ask", &uri, "--object", "a.B$C$"])),
        reply("a.B$C")
    );
    assert_failure(&run(&["ask", &uri, "fail"]), 1, r"no\u{1b}[2J");
    let never = run(&["ask", &uri, "never", "--conf", "spark.rpc.askTimeout=10ms"]);
    assert_failure(&never, 1, "controlled by spark.rpc.askTimeout");
    assert_failure(&run(&["ask", &uri]), 2, "TEXT");
}

#[test]
fn ask_takes_json_and_prints_collections_plainly_for_people() {
    let (_runtime, _env, uri) = serve();
    let message = r#"{"@class":"a.Job","id":7,"args":["-v"]}"#;
    let args = ["ask", &uri, "--java", message];
    let with = |flag| success(&run(&[&args[..], &[flag]].concat())).to_owned();
    let plain = format!(r#"{{"@class":"a.Box","got":{message}}}"#);
    assert_eq!(with("--format=plain").trim(), plain);
    assert_eq!(on_terminal(&mut flintwire(&args), 80).trim(), plain);
    assert!(with("--format=full").contains("scala.collection"));
    assert_eq!(success(&run(&args)), with("--format=full"));
    assert_failure(&run(&["ask", &uri, "--java", "{"]), 2, "EOF");
    assert_failure(&run(&["ask", &uri, "--typed=1"]), 1, "Java");
}

#[derive(Serialize, Deserialize)]
enum Counting {
    Add { key: u8 },
    Get,
}

struct Counter(BTreeMap<u8, u32>);

impl Endpoint for Counter {
    type Message = Counting;
    type Reply = BTreeMap<u8, u32>;

    async fn receive(&mut self, message: Counting, _: &Peer) -> Result<(), BoxError> {
        if let Counting::Add { key } = message {
            *self.0.entry(key).or_default() += 1;
        }
        Ok(())
    }

    async fn receive_and_reply(
        &mut self,
        _: Counting,
        _: &Peer,
        asker: Responder<Self::Reply>,
    ) -> Result<(), BoxError> {
        asker.reply(self.0.clone());
        Ok(())
    }
}

#[test]
fn ask_talks_to_a_typed_endpoint_and_sends_one_way() {
    let (_runtime, env, _) = serve();
    let counter = env.register("counter", Counter(BTreeMap::new())).unwrap();
    let uri = counter.address().to_string();
    for _ in 0..3 {
        let sent = run(&["ask", &uri, "--one-way", r#"--typed={"Add":{"key":5}}"#]);
        assert_eq!(success(&sent), "");
    }
    assert_eq!(
        success(&run(&["ask", &uri, r#"--typed="Get""#])),
        "{\"5\":3}\n"
    );
    assert_failure(
        &run(&["ask", &uri, r#"--typed="Got""#]),
        1,
        "unknown variant",
    );
}
