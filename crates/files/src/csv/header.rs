//! The start of a CSV file: its columns' names, and where its rows begin.

use base::{Error, Result, error, names};

use super::CsvOptions;
use super::records::{Field, Record, Records};
use crate::read::window::Origin;

#[derive(Default)]
pub struct Header {
    /// `_c0` and so on where the file gives none. Empty for an empty file.
    pub names: Vec<String>,
    pub rows_start: u64,
}

pub fn read(origin: &Origin, options: &CsvOptions) -> Result<Header> {
    let mut window = origin.window(None)?;
    'more: while window.advance()? {
        let text = window.text()?;
        let mut records = Records::new(text, window.is_last, options);
        let (mut lines_to_skip, mut first_row) = (options.skip_rows, None);
        while !records.is_done() {
            let (start, mut fields) = (records.at, Vec::new());
            let record = match lines_to_skip {
                0 => records.next(|_, field| {
                    fields.push(if let Field::Text(text) = field { text.trim().to_owned() } else { String::new() })
                }),
                _ => records.skip_line(),
            };
            // Without a header, even an empty line may be a row: a null in a file of one column.
            first_row = first_row.or((lines_to_skip == 0).then_some(start));
            lines_to_skip = lines_to_skip.saturating_sub(1);
            let fail = |error| origin.fail(start as u64, error);
            match record {
                Record::Unfinished => continue 'more,
                Record::Skipped { .. } => {}
                Record::Fields(_) if options.header && fields.iter().all(String::is_empty) => {}
                record => {
                    check_first(&text[start..records.at], &fields, options).map_err(fail)?;
                    if let Record::Malformed(error) = record {
                        return Err(fail(error));
                    }
                    let name = |(at, name): (usize, String)| {
                        if options.header && !name.is_empty() { name } else { format!("_c{at}") }
                    };
                    let names: Vec<String> = fields.into_iter().enumerate().map(name).collect();
                    if let Some(name) = names::repeated(names.iter().map(String::as_str)) {
                        let error = error!("the header names the column `{name}` twice")
                            .hint(r#"rename one, or load with header="false" and skipRows="1""#);
                        return Err(fail(error));
                    }
                    return Ok(Header {
                        names,
                        rows_start: if options.header { records.at } else { first_row.unwrap_or(start) } as u64,
                    });
                }
            }
        }
        if window.is_last {
            let nulls = first_row.filter(|_| !options.header && options.comment.0.is_none());
            return Ok(nulls
                .map_or_else(Header::default, |start| Header { names: vec!["_c0".into()], rows_start: start as u64 }));
        }
    }
    Ok(Header::default())
}

pub fn title_hint() -> &'static str {
    "if a title stands above the header, give `skipRows` with its number of lines"
}

/// Refuses a first row that shows the file to be laid out otherwise than the options say.
fn check_first(line: &str, fields: &[String], options: &CsvOptions) -> Result<()> {
    if line.contains('\0') {
        return Err(error!("this is not text, or not UTF-8")
            .hint(r#"check the format, or give `encoding`, such as encoding="utf-16le""#));
    }
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_outside = |c: &char| {
        let is = |special: Option<u8>| !is_escaped && special.map(char::from) == Some(*c);
        (is_quoted, is_escaped) = (is_quoted ^ is(options.quote.0), is_quoted && is(options.escape()));
        !is_quoted
    };
    let outside_quotes: String = line.chars().filter(is_outside).collect();
    let count = |delimiter: char| outside_quotes.matches(delimiter).count();
    let likely = [(';', ";"), ('\t', "\\t"), ('|', "|")].into_iter().max_by_key(|(delimiter, _)| count(*delimiter));
    if let Some((_, spelt)) =
        likely.filter(|(delimiter, _)| options.delimiter.is_none() && count(*delimiter) >= fields.len())
    {
        return Err(Error::new(format!("the fields seem to be separated by `{spelt}`, not by commas"))
            .hint(format!(r#"give delimiter="{spelt}", or delimiter="," if that is meant"#)));
    }
    if options.header && fields.len() > 1 && fields[1..].iter().all(String::is_empty) {
        return Err(error!("only the first column has a name").hint(title_hint()));
    }
    Ok(())
}
