//! Lists the messages in a packet capture.
//!
//! `packets` yields TCP segments, and the `timeline` passes each to its `conversation`. There,
//! `reassembly` puts each direction in order and `framing` cuts it into frames, with the help of
//! `search` where it has lost its place. `print` writes the events that result.

mod conversation;
mod event;
mod framing;
mod latency;
mod line;
mod packets;
mod print;
mod reassembly;
mod search;
mod timeline;

use std::io::{self, Read, Write};

use self::framing::Options;
pub(super) use self::packets::Format;
use self::packets::Packets;
use self::print::Style;
use self::timeline::Timeline;
use super::{Args, Stop};

pub(super) fn list(
    args: &Args,
    format: Format,
    input: impl Read,
    mut out: impl Write,
) -> Result<(), Stop> {
    let mut packets = Packets::new(format, input).map_err(Stop::Input)?;
    let options = Options {
        limits: args.limits(),
        keeps_data: args.json,
    };
    let two_frames = args.max_frame.unwrap_or(0).saturating_mul(2);
    let mut timeline = Timeline::new(options, MAX_MEMORY.max(two_frames));
    let style = Style::new(args.json);
    let mut print = |timeline: &mut Timeline| {
        while let Some(event) = timeline.next_event() {
            style.print(event, &mut out)?;
        }
        // The capture may be live.
        out.flush()
    };

    let outcome = loop {
        match packets.next() {
            Ok(Some(packet)) => timeline.handle(packet).map_err(cannot_spool)?,
            end => break end,
        }
        print(&mut timeline).map_err(Stop::Output)?;
    };
    timeline.finish().map_err(cannot_spool)?;
    print(&mut timeline).map_err(Stop::Output)?;
    outcome.map(drop).map_err(Stop::Input)
}

fn cannot_spool(error: io::Error) -> Stop {
    let context = "cannot keep a long transfer in a temporary file (set TMPDIR)";
    Stop::Input(anyhow::Error::new(error).context(context))
}

/// For unfinished messages and the state of connections: about two of Spark's largest RPCs.
const MAX_MEMORY: u64 = 256 << 20;
