//! Detects the row of totals that a report puts below its table. Read as data, it would double every sum.

use base::{Result, error, names};

use super::heading::{is_placeholder, is_value};
use crate::options::{TableOptions, Treatment};

const LABELS: [&str; 22] = [
    "total",
    "totals",
    "grand total",
    "grand totals",
    "overall total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "total général",
    "total general",
    "totale",
    "totaal",
    "итого",
    "합계",
    "合计",
    "总计",
    "小计",
    "合計",
    "總計",
];

fn is_label(cell: &str) -> bool {
    // A sheet asks this of every cell, and most start with a digit or are long.
    if cell.len() > 60 || cell.starts_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    // A remark may follow, as in `Total (3 items)`.
    let label = cell.split(['(', '（']).next().unwrap_or(cell).trim_matches([' ', ':', '：', '*']);
    if label.is_ascii() {
        return LABELS.iter().any(|known| known.eq_ignore_ascii_case(label));
    }
    LABELS.contains(&names::fold(label).as_str())
}

/// Whether a row has a label such as `Total` in any cell. Only the last row with values is a row of totals.
pub fn has_label<'a>(mut cells: impl Iterator<Item = &'a str>) -> bool {
    cells.any(is_label)
}

/// Says whether to leave out a table's last row. A row of totals is an error unless `totalRow` says what to do.
pub fn is_left_out(last_row: &[String], options: &TableOptions) -> Result<bool> {
    let Some(label) = last_row.iter().position(|cell| is_label(cell)) else { return Ok(false) };
    let is_text =
        |cell: &str| cell.contains(char::is_alphabetic) && !is_label(cell) && !is_value(cell) && !is_placeholder(cell);
    let has_other_text = last_row.iter().any(|cell| is_text(cell));
    match options.total_row {
        Some(Treatment::Skip) => Ok(!has_other_text || last_row[..label].iter().all(String::is_empty)),
        None if !has_other_text => Err(error!(
            "the last row is labelled {}, and so seems to hold totals",
            names::shown(last_row[label].trim())
        )
        .hint(r#"give totalRow="skip" to leave it out, or totalRow="keep" if it is data"#)),
        _ => Ok(false),
    }
}
