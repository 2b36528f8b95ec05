//! `flintwire top`.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue, style};
use flintwire_protocol::Printable;
use flintwire_shuffle::{Admin, AppReport, DiskReport, ServiceReport};
use serde_json::json;

use super::{State, table};
use crate::{output, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    state: State,
    /// Print one snapshot as a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let admin = args.state.admin();
    if args.json {
        return output::line(output::json(&admin.report(usize::MAX)?)?);
    }
    if !io::stdout().is_terminal() {
        return output::line(view(&admin.report(usize::MAX)?, usize::MAX).join("\n"));
    }
    let first = admin.report(MAX_APPLICATIONS)?;
    signal::interruptible(async { watch(admin, first).await.context("cannot use the terminal") })
        .await
}

/// Goes on through an upgrade or a restart of the service.
async fn watch(admin: Admin, mut report: ServiceReport) -> io::Result<()> {
    // Keys work while a service that hangs keeps this thread waiting.
    let (sender, reports) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || {
        thread::sleep(REFRESH);
        while sender.send(admin.report(MAX_APPLICATIONS)).is_ok() {
            thread::sleep(REFRESH);
        }
    })?;
    let (screen, mut is_stale) = (Screen::enter()?, true);
    loop {
        while event::poll(Duration::ZERO)? {
            match event::read()? {
                Event::Key(key) if matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc) => {
                    return Ok(());
                }
                Event::Key(key)
                    if (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL) =>
                {
                    return Ok(());
                }
                _ => is_stale = true,
            }
        }
        for latest in reports.try_iter() {
            match latest {
                Ok(latest) => report = latest,
                Err(error) => report.faults = vec![format!("these figures are old: {error}")],
            }
            is_stale = true;
        }
        if std::mem::take(&mut is_stale) {
            screen.draw(&report)?;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The whole terminal, which is restored when this is dropped.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide).map(|()| screen)
    }

    fn draw(&self, report: &ServiceReport) -> io::Result<()> {
        let ((columns, rows), mut frame) = (terminal::size()?, Vec::new());
        let lines = view(report, rows.into());
        for row in 0..rows {
            let line = lines.get(usize::from(row)).map_or("", String::as_str);
            let line = console::truncate_str(line, columns.into(), "");
            queue!(
                frame,
                cursor::MoveTo(0, row),
                Clear(ClearType::CurrentLine),
                style::Print(line)
            )?;
        }
        io::stdout()
            .write_all(&frame)
            .and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

/// Where `height` is short, the disks get a third of it: those at fault, and then the busiest.
fn view(report: &ServiceReport, height: usize) -> Vec<String> {
    let (address, count) = (report.address, report.application_count);
    let mut lines = vec![format!(
        "flintwire on {address}, up {}, applications: {count}",
        table::uptime(report.uptime_seconds)
    )];
    let faults = report.faults.iter().take((height / 8).max(1));
    lines.extend(faults.map(|fault| format!("fault: {}", Printable(fault))));

    let mut disks = Vec::from_iter(&report.disks);
    if disks.len() > height / 3 {
        disks.sort_by_key(|disk| {
            (
                disk.condition == flintwire_shuffle::DiskCondition::Ok,
                usize::MAX - disk.queued_jobs,
            )
        });
        disks.truncate(height / 3);
    }
    lines.push(String::new());
    let titles = [
        "DISK",
        "STATE",
        ">LATENCY",
        ">QUEUE",
        ">READ/S",
        ">WRITTEN/S",
        ">FREE",
    ];
    lines.extend(table::lines(titles, disks.into_iter().map(disk)));
    lines.push(String::new());
    let titles = [
        "APPLICATION",
        ">SERVED/S",
        ">BLOCKS/S",
        ">PUSHED/S",
        ">WAITING",
        ">CONNS",
        ">FAILED",
        ">SERVED",
        "RESTRICTION",
    ];
    let apps = report
        .applications
        .iter()
        .take(height.saturating_sub(lines.len() + 1));
    lines.extend(table::lines(titles, apps.map(application)));
    lines
}

fn disk(disk: &DiskReport) -> [String; 7] {
    let unknown = || "-".into();
    [
        disk.path.clone(),
        json!(disk.condition).as_str().unwrap_or_default().into(),
        (disk.latency_seconds).map_or_else(unknown, |seconds| format!("{:.1} ms", seconds * 1e3)),
        disk.queued_jobs.to_string(),
        table::bytes(disk.read_bytes_per_second as u64),
        table::bytes(disk.written_bytes_per_second as u64),
        disk.free_bytes.map_or_else(unknown, table::bytes),
    ]
}

fn application(app: &AppReport) -> [String; 9] {
    // One peer's long id must not push every application's figures off the screen.
    let (id, excess) = (
        app.app_id.chars(),
        app.app_id.chars().count().saturating_sub(MAX_ID_CHARS),
    );
    [
        (excess > 0)
            .then_some('…')
            .into_iter()
            .chain(id.skip(excess))
            .collect(),
        table::bytes(app.bytes_per_second as u64),
        format!("{:.0}", app.blocks_per_second),
        table::bytes(app.pushed_bytes_per_second as u64),
        format!("{:.1}", app.waiting_jobs),
        app.connections.to_string(),
        app.failures
            .iter()
            .map(|kind| kind.count)
            .sum::<u64>()
            .to_string(),
        table::bytes(app.bytes),
        app.restriction.map(table::restriction).unwrap_or_default(),
    ]
}

const REFRESH: Duration = Duration::from_secs(1);
/// More than a terminal has rows.
const MAX_APPLICATIONS: usize = 200;
/// Spark's longest ids, those on Kubernetes, have 38.
const MAX_ID_CHARS: usize = 40;
