//! The samples, and the table that sums them up.

use std::collections::BTreeMap;
use std::fmt;

use clap::ValueEnum;

use crate::contender::Contender;

#[derive(Default)]
pub(crate) struct Results {
    pub(crate) rows: Vec<Row>,
}

pub(crate) struct Row {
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
        let ratio = self.median(contender)? / self.median(Contender::Spark)?;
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
        let lead = lead
            .map(|lead| format!(" **{lead:.1}×**"))
            .unwrap_or_default();
        Some(format!("{} ±{:.0}%{lead}", Figure(median), spread * 100.0))
    }
}

/// Markdown: the median, the furthest round's distance from it, and the lead over Spark.
impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let contenders = Contender::value_variants();
        write!(f, "| Work | Unit |")?;
        contenders
            .iter()
            .try_for_each(|contender| write!(f, " {contender} |"))?;
        write!(f, "\n|---|---|{}", "---|".repeat(contenders.len()))?;
        for row in &self.rows {
            write!(f, "\n| {} | {} |", row.workload, row.metric)?;
            contenders.iter().try_for_each(|&contender| {
                write!(f, " {} |", row.cell(contender).unwrap_or_default())
            })?;
        }
        Ok(())
    }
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
