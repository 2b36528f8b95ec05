//! The samples, and the table that sums them up.

use std::collections::BTreeMap;
use std::fmt;

use clap::ValueEnum;

use crate::contender::Contender;

#[derive(Default)]
pub(crate) struct Results {
    pub(crate) rows: Vec<Row>,
    /// The title of the table that new rows join.
    table: &'static str,
}

pub(crate) struct Row {
    pub(crate) table: &'static str,
    pub(crate) workload: String,
    pub(crate) metric: Metric,
    samples: BTreeMap<Contender, Vec<f64>>,
}

/// A unit, and which way is better.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Metric {
    More(&'static str),
    Less(&'static str),
}

impl Results {
    pub(crate) fn start_table(&mut self, title: &'static str) {
        self.table = title;
    }

    pub(crate) fn record(
        &mut self,
        workload: &str,
        metric: Metric,
        contender: Contender,
        value: f64,
    ) {
        eprintln!("{workload}: {contender}: {} {metric}", Figure(value));
        let found = self
            .rows
            .iter()
            .position(|row| row.workload == workload && row.metric == metric);
        let index = found.unwrap_or_else(|| {
            self.rows.push(Row {
                table: self.table,
                workload: workload.to_owned(),
                metric,
                samples: BTreeMap::new(),
            });
            self.rows.len() - 1
        });
        let samples = self.rows[index].samples.entry(contender).or_default();
        samples.push(value);
        samples.sort_by(f64::total_cmp);
    }
}

impl Row {
    /// How many times better than Spark's median that of `contender` is.
    pub(crate) fn lead(&self, contender: Contender) -> Option<f64> {
        self.ratio(contender, Contender::Spark)
    }

    /// How close flintwire on tokio comes to the program that does the least for this work.
    fn share_of_limit(&self) -> Option<f64> {
        let limits = [Contender::BareEpoll, Contender::Bare];
        (limits.into_iter()).find_map(|limit| self.ratio(Contender::Tokio, limit))
    }

    fn ratio(&self, contender: Contender, other: Contender) -> Option<f64> {
        let ratio = self.median(contender)? / self.median(other)?;
        Some(match self.metric {
            Metric::More(_) => ratio,
            Metric::Less(_) => ratio.recip(),
        })
    }

    fn median(&self, contender: Contender) -> Option<f64> {
        let samples = self.samples.get(&contender)?;
        Some((samples[samples.len() / 2] + samples[(samples.len() - 1) / 2]) / 2.0)
    }

    fn cell(&self, contender: Contender) -> Option<String> {
        let (median, samples) = (self.median(contender)?, &self.samples[&contender]);
        let spread = (median - samples[0]).max(samples[samples.len() - 1] - median) / median;
        let lead = self
            .lead(contender)
            .filter(|_| contender != Contender::Spark);
        let lead = lead.map(|lead| format!(" **{lead:.*}×**", usize::from(lead < 100.0)));
        let spread = (samples.len() > 1).then(|| format!(" ±{:.0}%", spread * 100.0));
        let [spread, lead] = [spread, lead].map(Option::unwrap_or_default);
        Some(format!("{}{spread}{lead}", Figure(median)))
    }
}

/// Markdown: the median, the furthest round's distance from it, and the lead over Spark.
impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rows in self.rows.chunk_by(|one, next| one.table == next.table) {
            let mut columns = vec![
                column("Work", rows, |row| Some(row.workload.clone())),
                column("Unit", rows, |row| Some(row.metric.to_string())),
            ];
            let contenders = Contender::value_variants().iter();
            columns.extend(contenders.map(|&who| column(who, rows, |row| row.cell(who))));
            columns.push(column("tokio's share of the limit", rows, |row| {
                Some(format!("{:.0}%", row.share_of_limit()? * 100.0))
            }));
            columns.retain(|cells| cells[2..].iter().any(|cell| !cell.is_empty()));
            writeln!(f, "\n## {}\n", rows[0].table)?;
            for line in 0..rows.len() + 2 {
                let cells = Vec::from_iter(columns.iter().map(|cells| cells[line].as_str()));
                writeln!(f, "| {} |", cells.join(" | "))?;
            }
        }
        Ok(())
    }
}

/// A heading, the rule under it, and a cell for each row.
fn column(
    heading: impl ToString,
    rows: &[Row],
    cell: impl Fn(&Row) -> Option<String>,
) -> Vec<String> {
    let cells = rows.iter().map(|row| cell(row).unwrap_or_default());
    [heading.to_string(), "---".into()]
        .into_iter()
        .chain(cells)
        .collect()
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::More(unit) | Self::Less(unit)) = self;
        f.write_str(unit)
    }
}

/// Three significant digits, or all those before the point.
struct Figure(f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = (2.0 - self.0.log10().floor()).clamp(0.0, 3.0) as usize;
        write!(f, "{:.decimals$}", self.0)
    }
}
