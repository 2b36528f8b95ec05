//! The metrics that have a disk or an application as their label. They are made anew for each page,
//! so a series goes with its subject.

use std::fmt;
use std::sync::Arc;

use flintwire_protocol::Printable;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::reporting;
use crate::registry::Registry;
use crate::{AppReport, DiskCondition, DiskReport, Restriction};

/// Each takes at most 16 series. The rest are only in the service's totals.
const MAX_APPLICATIONS: usize = 100;

#[derive(Debug)]
pub(super) struct Series(pub(super) Arc<Registry>);

/// A name, its help text, its type and its source.
type Row<T> = (
    &'static str,
    &'static str,
    MetricType,
    fn(&T) -> Option<f64>,
);

#[rustfmt::skip]
const OF_APPLICATIONS: [Row<AppReport>; 9] = [
    ("app_block_bytes", "Bytes served to an application", Counter, |app| Some(app.bytes as f64)),
    ("app_blocks", "Blocks served to an application", Counter, |app| Some(app.blocks as f64)),
    ("app_pushes", "Blocks that an application has pushed", Counter, |app| Some(app.pushes as f64)),
    ("app_pushed_bytes", "Bytes of those blocks", Counter, |app| Some(app.pushed_bytes as f64)),
    ("app_connections", "Open connections of an application", Gauge, |app| Some(app.connections as f64)),
    ("app_disk_wait_seconds", "Time that its jobs have waited for disks", Counter, |app| Some(app.disk_wait_seconds)),
    ("app_throttled_seconds", "Time that its blocks have waited for its throttle", Counter, |app| Some(app.throttled_seconds)),
    ("app_blocked", "1 while an application is blocked", Gauge, |app| Some((app.restriction == Some(Restriction::Blocked)).into())),
    ("app_throttle_bytes_per_second", "The rate to which an application is throttled", Gauge, |app| match app.restriction {
        Some(Restriction::Throttled(rate)) => Some(rate.get() as f64),
        _ => None,
    }),
];

#[rustfmt::skip]
const OF_DISKS: [Row<DiskReport>; 6] = [
    ("disk_slow", "1 while a disk's reads and writes are slow", Gauge, |disk| Some((disk.condition == DiskCondition::Slow).into())),
    ("disk_queued_jobs", "Jobs that wait for a disk or are under way", Gauge, |disk| Some(disk.queued_jobs as f64)),
    ("disk_read_bytes", "Bytes of the blocks read in a disk's queue", Counter, |disk| Some(disk.read_bytes as f64)),
    ("disk_written_bytes", "Bytes of the blocks merged on a disk", Counter, |disk| Some(disk.written_bytes as f64)),
    ("disk_free_bytes", "Free space on a disk", Gauge, |disk| Some(disk.free_bytes? as f64)),
    ("disk_size_bytes", "The size of a disk", Gauge, |disk| Some(disk.size_bytes? as f64)),
];

impl Collector for Series {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        let (count, mut apps) = reporting::busiest(&self.0, MAX_APPLICATIONS);
        for app in &mut apps {
            // The format passes a terminal's escapes on. Doubled backslashes keep two ids apart.
            app.app_id = Printable(&app.app_id.replace('\\', r"\\")).to_string();
        }
        encode(
            &mut page,
            &OF_APPLICATIONS,
            apps.iter().map(|app| (("app_id", &*app.app_id), app)),
        )?;
        let mut metric = page.encode_descriptor(
            "app_failures",
            "An application's failed requests",
            None,
            Counter,
        )?;
        for (app, kind) in apps
            .iter()
            .flat_map(|app| app.failures.iter().map(move |kind| (app, kind)))
        {
            let labels = [("app_id", &*app.app_id), ("reason", &*kind.reason)];
            ConstCounter::new(kind.count).encode(metric.encode_family(&labels)?)?;
        }
        let help = "Applications that have no series of their own";
        let metric = page.encode_descriptor("unlisted_applications", help, None, Gauge)?;
        ConstGauge::new((count - apps.len()) as i64).encode(metric)?;

        let disks = reporting::disks(&self.0.disks);
        encode(
            &mut page,
            &OF_DISKS,
            disks.iter().map(|(_, disk)| (("disk", &*disk.path), disk)),
        )?;
        let help = "Time that a disk takes for a read or a write";
        let mut metric = page.encode_descriptor("disk_latency_seconds", help, None, Histogram)?;
        for (disk, report) in &disks {
            (disk.usage.latency).encode(metric.encode_family(&[("disk", &*report.path)])?)?;
        }
        Ok(())
    }
}

fn encode<'a, T: 'a>(
    page: &mut DescriptorEncoder<'_>,
    rows: &[Row<T>],
    subjects: impl Iterator<Item = ((&'a str, &'a str), &'a T)> + Clone,
) -> fmt::Result {
    for &(name, help, kind, read) in rows {
        let mut metric = page.encode_descriptor(name, help, None, kind)?;
        for (label, value) in subjects
            .clone()
            .filter_map(|(label, it)| Some(([label], read(it)?)))
        {
            match kind {
                Counter => ConstCounter::new(value).encode(metric.encode_family(&label)?)?,
                _ => ConstGauge::new(value).encode(metric.encode_family(&label)?)?,
            }
        }
    }
    Ok(())
}
