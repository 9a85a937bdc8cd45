//! Plain tables for a terminal or a pipe.

use comfy_table::{CellAlignment, Table, presets};

/// The side that a column's cells keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For words.
    Left,
    /// For figures.
    Right,
}

/// A table with a heading for each column and one line for each row.
pub fn table<const N: usize>(columns: [(&str, Align); N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.map(|(heading, _)| heading));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for (column, (_, align)) in table.column_iter_mut().zip(columns) {
        let alignment = if align == Align::Left { CellAlignment::Left } else { CellAlignment::Right };
        column.set_padding((0, 2)).set_cell_alignment(alignment);
    }
    table.trim_fmt()
}

/// A user's text with its control characters spelled out, so that it cannot steer a terminal or break a row.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}
