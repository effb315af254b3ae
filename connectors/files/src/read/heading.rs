//! Finds the header of a CSV file or a sheet, and matches its names to the table's columns.

use std::collections::HashMap;

use base::{Result, bail, error, names};
use datafusion::arrow::datatypes::Fields;
use runtime::Activity;
use types::{Spellings, Survey};

use crate::options::TableOptions;

/// How many rows at the top are looked at to tell how a file is laid out.
pub const SAMPLE_ROWS: usize = 20;
pub const TITLE_HINT: &str = "if a title stands above the header, give `skipRows` with its number of lines";
/// Fewer values than this do not show that a column holds numbers or dates.
const MIN_EVIDENCE: usize = 3;

pub fn unnamed(column: usize) -> String {
    format!("_c{column}")
}

/// Replaces each empty name by its column's default name, such as `_c0`.
pub fn filled(names: Vec<String>) -> Vec<String> {
    names.into_iter().enumerate().map(|(at, name)| if name.is_empty() { unnamed(at) } else { name }).collect()
}

/// Whether the options leave it to the file to show where its header is.
pub fn may_have_title(options: &TableOptions) -> bool {
    options.header && options.skip_rows.is_none() && options.header_rows.is_none()
}

pub fn note_title(rows: usize, activity: &Activity) {
    activity.note(rows, r#"above the header passed over as a title; skipRows="0" takes the first row for the header"#);
}

/// Counts the `top` rows that are a title, or details such as `Exported: 2024-01-31`, above the header.
/// `follows_gap` says whether an empty line that is not among them stands before a row.
pub fn title_rows(top: &[Vec<String>], follows_gap: impl Fn(usize) -> bool) -> usize {
    let used = used_columns(top);
    let cells = |row: usize| used.iter().map(|&at| cell(&top[row], at)).collect::<Vec<_>>();
    let count = |row: usize| cells(row).iter().filter(|text| !text.is_empty()).count();
    let Some(header @ 1..) = (0..top.len()).find(|&row| count(row) > 2 || count(row) == used.len()) else { return 0 };
    // An empty line sets a title apart, unless one follows every row.
    let has_gap = |row: usize| row < top.len() && (follows_gap(row) || count(row - 1) == 0);
    let is_set_apart = has_gap(header) && !has_gap(header + 1);
    let is_title = |row: usize| {
        let cells = cells(row);
        if count(row) <= 1 {
            return count(row) == 0 || is_set_apart || !cells[0].is_empty();
        }
        let is_sentence = top[row].len() < used.len() && top[row].get(1).is_some_and(|rest| rest.starts_with(' '));
        !cells[0].is_empty() && (is_set_apart || is_sentence || cells[0].ends_with([':', '：']) || is_value(cells[1]))
    };
    // A table may name its columns by years, and may leave its first column unnamed.
    let is_name = |text: &&str| {
        !is_value(text) || is_set_apart || text.parse().is_ok_and(|year: u16| (1900..2100).contains(&year))
    };
    let names = cells(header);
    let is_header =
        names.iter().skip(1).all(|name| !name.is_empty()) && names.iter().all(is_name) && !is_value(names[0]);
    // One word above rows of words may as well be the header of a file that has stray delimiters.
    let is_evident = is_set_apart
        || cells(0)[0].contains(' ')
        || (header + 1..top.len()).any(|row| cells(row).into_iter().any(is_value));
    if is_header && is_evident && (0..header).all(is_title) { header } else { 0 }
}

/// Returns the columns in which some row has text.
fn used_columns(top: &[Vec<String>]) -> Vec<usize> {
    let width = top.iter().map(Vec::len).max().unwrap_or(0);
    (0..width).filter(|&at| top.iter().any(|row| !cell(row, at).is_empty())).collect()
}

fn cell(row: &[String], column: usize) -> &str {
    row.get(column).map_or("", |text| text.trim())
}

/// Returns the names in the first of the `top` rows, with an empty one for a column that has none. A header that seems
/// to be something else, or to go on in the next row, is an error unless `headerRows` is given.
pub fn names(top: &[Vec<String>], options: &TableOptions, has_schema: bool) -> Result<Vec<String>> {
    let Some(header) = top.first() else { return Ok(Vec::new()) };
    let names: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();
    if options.header_rows.is_none() {
        let used = used_columns(top);
        if used.len() > 1 && used[1..].iter().all(|&at| cell(header, at).is_empty()) {
            return Err(error!("only the first column has a name").hint(TITLE_HINT));
        }
        if top.len() > 1 && (has_groups(top, &used) || (!has_schema && has_labels(top, &used))) {
            return Err(error!("the header seems to have two rows").hint(
                r#"give skipRows="1" if the names are in the second, headerRows="2" if they are in the first, or headerRows="1" if the second is data"#,
            ));
        }
    }
    let names = with_positions(names);
    if let Some(name) = names::repeated(filled(names.clone()).iter().map(String::as_str)) {
        return Err(error!("the header names the column `{name}` twice")
            .hint(r#"rename one, or load with header="false" and skipRows="1""#));
    }
    Ok(names)
}

/// Adds its position to each name that is repeated, as Spark does.
fn with_positions(names: Vec<String>) -> Vec<String> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for name in &names {
        *counts.entry(names::fold(name)).or_default() += 1;
    }
    let unique = |(at, name): (usize, String)| {
        if !name.is_empty() && counts[&names::fold(&name)] > 1 { format!("{name}{at}") } else { name }
    };
    names.into_iter().enumerate().map(unique).collect()
}

/// Whether `text` is a number or a date, in any spelling.
pub fn is_value(text: &str) -> bool {
    let survey = Survey::of([text], &Spellings { infers: true, ..Spellings::default() });
    survey.kinds.numbers + survey.kinds.moments > 0
}

/// Whether people write `text` where they have no value.
pub fn is_placeholder(text: &str) -> bool {
    const WORDS: [&str; 6] = ["nan", "none", "nil", "unknown", "missing", "tbd"];
    let text = text.trim_matches([' ', '-', '–', '—', '?', '.']);
    Spellings { has_null_marks: true, ..Spellings::default() }.is_missing(text)
        || WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether the first row has gaps, as merged cells leave, and the second has a different word for every column.
fn has_groups(top: &[Vec<String>], used: &[usize]) -> bool {
    let second = || used.iter().map(|&at| cell(&top[1], at));
    used.iter().skip(1).any(|&at| cell(&top[0], at).is_empty())
        && second().all(|text| !is_placeholder(text) && !is_value(text))
        && names::repeated(second()).is_none()
}

/// Whether the second row has words, such as units or further names, above the columns of numbers and dates.
fn has_labels(top: &[Vec<String>], used: &[usize]) -> bool {
    if used.iter().any(|&at| is_value(cell(&top[1], at))) {
        return false;
    }
    let holds_values = |at: &usize| {
        let below = || top[2..].iter().map(|row| cell(row, *at)).filter(|text| !text.is_empty());
        below().count() >= MIN_EVIDENCE && below().all(is_value)
    };
    let (of_values, of_text): (Vec<_>, Vec<_>) = used.iter().copied().partition(holds_values);
    let words = |columns: Vec<usize>| -> Vec<_> {
        columns.into_iter().map(|at| cell(&top[1], at)).filter(|text| !is_placeholder(text)).collect()
    };
    let labels = words(of_values);
    let has_other_text = !words(of_text).is_empty();
    // One word, however often, beside ordinary text is more likely a missing value such as `pending`.
    let are_several = labels.iter().any(|label| *label != labels[0]);
    used.len() > 1 && !labels.is_empty() && (are_several || !has_other_text)
}

/// Whether the schema renames the columns, which it does if it is as long as the header and shares no name with it.
pub fn is_renamed(names: &[String], fields: &Fields) -> bool {
    names.len() == fields.len() && names.iter().all(|name| types::position(fields, name).is_none())
}

/// Returns the index of the table's column for each name. With `is_declared`, a column that the header lacks is an
/// error.
pub fn matched(names: &[String], fields: &Fields, is_declared: bool) -> Result<Vec<Option<usize>>> {
    let place = |(at, name): (usize, &String)| match fields.get(at) {
        Some(field) if field.name() == name => Some(at),
        _ => types::position(fields, name),
    };
    let places: Vec<_> = names.iter().enumerate().map(place).collect();
    if let Some((_, missing)) = fields.iter().enumerate().find(|(at, _)| is_declared && !places.contains(&Some(*at))) {
        bail!("the header lacks the column `{}` of `schema`; it has {}", missing.name(), names.join(", "));
    }
    Ok(places)
}
