//! Figures and columns for `status` and `top`.

use comfy_table::{CellAlignment, Table, presets};
use flintwire_protocol::Printable;
use flintwire_shuffle::Restriction;
use indicatif::HumanBytes;

/// The lines of a table whose cells may hold a peer's text. A title that starts with `>` aligns its
/// column to the right.
pub(super) fn lines<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(titles.map(|title| title.trim_start_matches('>')));
    for row in rows {
        table.add_row(row.map(|cell| Printable(&cell).to_string()));
    }
    for (column, title) in table.column_iter_mut().zip(titles) {
        column.set_padding((0, 2));
        if title.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().into()).collect()
}

pub(super) fn bytes(count: u64) -> String {
    HumanBytes(count).to_string()
}

pub(super) fn restriction(restriction: Restriction) -> String {
    match restriction {
        Restriction::Throttled(rate) => format!("throttled to {}/s", bytes(rate.get())),
        _ => "blocked".into(),
    }
}

pub(super) fn uptime(seconds: u64) -> String {
    humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string()
}
