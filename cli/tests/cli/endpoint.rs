use flintwire_tokio::rpc::{
    BoxError, Endpoint, JavaObject, JavaValue, Peer, Responder, RpcConfig, RpcEnv,
};
use tokio::runtime::Runtime;

use crate::support::{assert_failure, run, success};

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
    assert_failure(
        &run(&["ping", &uri.replace("box@", "")]),
        2,
        "names no endpoint",
    );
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
    assert_failure(&run(&["ask", &uri]), 2, "<TEXT>");
}
