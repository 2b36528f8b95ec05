//! `flintwire ask`: one message to an RPC endpoint, and its reply as JSON.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use flintwire_tokio::rpc::{EndpointAddress, JavaValue, Payload, RpcEnv};

use crate::{address, endpoint, identify, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The endpoint, as spark://NAME@HOST:PORT
    #[arg(value_parser = address::endpoint)]
    uri: EndpointAddress,
    /// Send the message without expecting a reply
    #[arg(long)]
    one_way: bool,
    /// How to print a JVM's reply [default: plain on a terminal, otherwise full]
    #[arg(long, conflicts_with = "one_way")]
    format: Option<Format>,
    #[command(flatten)]
    options: endpoint::Options,
    #[command(flatten)]
    message: MessageArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Message")]
#[group(required = true, multiple = false)]
struct MessageArgs {
    /// A string
    text: Option<String>,
    /// A Scala case object, such as 'org.apache.spark.deploy.DeployMessages$RequestMasterState'
    #[arg(long, value_name = "CLASS")]
    object: Option<String>,
    /// A JVM value, such as '{"@class":"com.example.Add","amount":2}'
    #[arg(long, value_name = "JSON", value_parser = java_value, allow_negative_numbers = true)]
    java: Option<JavaValue>,
    /// A message for a typed Rust endpoint, as serde_json writes it, such as '{"Add":2}'
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    typed: Option<serde_json::Value>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Collections as arrays and objects, and enumerations by name
    Plain,
    /// Every object with its class and all of its fields
    Full,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let env = args.options.env(None)?;
    let verb = if args.one_way { "send to" } else { "ask" };
    let reply = reply_as_json(&env, &args).await;
    let reply = reply.with_context(|| format!("cannot {verb} {}", args.uri))?;
    reply.map_or(Ok(()), output::line)
}

async fn reply_as_json(env: &RpcEnv, args: &Args) -> Result<Option<String>> {
    let MessageArgs {
        text,
        object,
        java,
        typed,
    } = &args.message;
    if let Some(message) = typed {
        // Unlike JSON's own value, this one takes bytes, and numbers as keys.
        let reply: Option<rmpv::Value> = deliver(env, args, message.clone()).await?;
        return Ok(reply.as_ref().map(output::json).transpose()?);
    }
    let message = match (java, object) {
        (Some(value), _) => value.clone(),
        (_, Some(class)) => JavaValue::case_object(class.trim()),
        _ => text.clone().unwrap_or_default().into(),
    };
    let Some::<JavaValue>(reply) = deliver(env, args, message).await? else {
        return Ok(None);
    };
    // Scripts rely on the full form.
    Ok(Some(match (args.format, io::stdout().is_terminal()) {
        (Some(Format::Plain), _) | (None, true) => output::json(&reply.root().plain())?,
        (Some(Format::Full), _) | (None, false) => output::json(&reply)?,
    }))
}

/// The reply, unless the message goes one way.
async fn deliver<R: Payload>(
    env: &RpcEnv,
    args: &Args,
    message: impl Payload,
) -> Result<Option<R>> {
    let endpoint = endpoint::look_up(env, &args.uri).await?;
    if !args.one_way {
        return Ok(Some(endpoint.ask(message).await?));
    }
    endpoint.send(message).await?;
    // Messages keep their order, so the answer to a later one shows that this one has arrived.
    let address = args.uri.address().context("the endpoint has no address")?;
    let arrived = identify::reach(env, address).await;
    arrived.context("the message was sent, but may not have arrived")?;
    Ok(None)
}

fn json(text: &str) -> serde_json::Result<serde_json::Value> {
    text.parse()
}

fn java_value(text: &str) -> Result<JavaValue> {
    Ok(JavaValue::from_json(json(text)?)?)
}
