use std::path::Path;

use plotters::prelude::*;

use crate::contender::Contender;
use crate::results::Results;

const SERIES: [(Contender, RGBColor); 2] = [
    (Contender::Tokio, RGBColor(0x1f, 0x6f, 0xb2)),
    (Contender::AsyncStd, RGBColor(0xe0, 0x9f, 0x3e)),
];

const CHARTED_TABLES: [&str; 2] = ["RPC", "Shuffle blocks from the page cache"];

/// A pair of bars for every row of those tables that has Spark in it, on a logarithmic scale.
pub(crate) fn draw(results: &Results, path: &Path) -> anyhow::Result<()> {
    let rows: Vec<_> = results
        .rows
        .iter()
        .rev()
        .filter(|row| CHARTED_TABLES.contains(&row.table) && row.lead(Contender::Tokio).is_some())
        .collect();
    let area = SVGBackend::new(path, (960, 110 + 34 * rows.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(400)
        .build_cartesian_2d((0.5..300.0).log_scale(), -0.5..rows.len() as f64 - 0.5)?;
    let label = |y: &f64| {
        rows.get(y.round() as usize)
            .map(|row| format!("{}: {}", row.workload, row.metric))
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .label_style(("sans-serif", 15))
        .y_labels(rows.len() + 1)
        .y_label_formatter(&|y| label(y).unwrap_or_default())
        .x_label_formatter(&|x| format!("{x}×"))
        .x_desc("Times better than Spark 4.3.0 in the same run")
        .draw()?;

    for ((contender, colour), top) in SERIES.into_iter().zip([0.4, 0.0]) {
        let leads = || {
            rows.iter()
                .zip(0..)
                .filter_map(|(row, y)| Some((row.lead(contender)?, f64::from(y) + top)))
        };
        chart
            .draw_series(
                leads()
                    .map(|(lead, y)| Rectangle::new([(1.0, y), (lead, y - 0.38)], colour.filled())),
            )?
            .label(contender.to_string())
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled()));
        chart.draw_series(leads().map(|(lead, y)| {
            Text::new(
                format!("{lead:.1}"),
                (lead.max(1.0) * 1.04, y),
                ("sans-serif", 14),
            )
        }))?;
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(area.present()?)
}
