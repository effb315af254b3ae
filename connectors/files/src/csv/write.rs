//! Writes CSV that reads back as it was.

use base::options::{Declared, Options};
use base::{Result, error, names};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use types::format::{self, Notation, Style};

use super::CsvOptions;
use super::header::{self, Header};
use crate::options::{NumberOptions, TableOptions, TypeOptions};
use crate::read::window::Origin;
use crate::write::TextFormat;
use types::DecimalMark;

/// Writes rows as lines of CSV.
pub struct Lines {
    options: CsvOptions,
    table: TableOptions,
    notation: Notation,
    names: Vec<String>,
    has_decimal_commas: bool,
    /// The bytes that make a field need quotes.
    is_special: [bool; 256],
}

/// What a column's values need once they are written.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    None,
    Quotes,
    CommaAndQuotes,
}

impl Lines {
    pub fn new(schema: &SchemaRef, options: &Options) -> Result<Self> {
        let notation = Notation { style: Style::File, spellings: TypeOptions::read(options)?.spellings() };
        let has_decimal_commas = NumberOptions::read(options)?.decimal_mark == Some(DecimalMark::Comma);
        let table = TableOptions::read(options)?;
        let options = CsvOptions::read(options)?;
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        // Unless a header shows the comma, another usual delimiter in the values could be taken for the file's.
        let is_doubtful =
            options.delimiter.is_none() && options.quote.0.is_some() && (names.len() == 1 || !table.header);
        let others: &[u8] = if is_doubtful { &header::OTHER_DELIMITERS } else { &[] };
        let mut is_special = [false; 256];
        for byte in [b'\r', b'\n', options.delimiter().as_bytes()[0]]
            .iter()
            .chain(&options.quote.0)
            .chain(&options.comment.0)
            .chain(others)
        {
            is_special[usize::from(*byte)] = true;
        }
        Ok(Self { options, table, notation, names, has_decimal_commas, is_special })
    }

    fn quoting(&self, data_type: &DataType) -> Quoting {
        let options = &self.options;
        let spellings = &self.notation.spellings;
        let is_iso = types::is_date_or_time(data_type) && spellings.are_iso();
        let is_in_numbers = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.: ".contains(&byte);
        let is_usual = !options.quote_all
            && options.null_value.is_empty()
            && !(0..128).any(|byte| self.is_special[usize::from(byte)] && is_in_numbers(byte));
        match data_type.is_numeric() {
            true if self.has_decimal_commas => Quoting::CommaAndQuotes,
            is_number if (is_number || is_iso) && is_usual => Quoting::None,
            _ => Quoting::Quotes,
        }
    }

    /// Puts quotes round what was written from `start` on, if it needs them.
    #[inline]
    fn quote_if_needed(&self, start: usize, out: &mut Vec<u8>) -> Result<()> {
        let field = &out[start..];
        let options = &self.options;
        let has_special =
            field.iter().fold(matches!(field, [0xef, 0xbb, 0xbf, ..] | [b's', b'e', b'p', b'=', ..]), |found, byte| {
                found | self.is_special[usize::from(*byte)]
            });
        // Without a header, spaces at the start of the values could be taken for padding.
        let would_be_trimmed = ((options.trims_start() || options.trims_end) && field.trim_ascii().len() < field.len())
            || (field.first() == Some(&b' ') && !self.table.header && options.quote.0.is_some());
        if !(has_special
            || would_be_trimmed
            || options.quote_all
            || field.is_empty()
            || field == options.null_value.as_bytes())
        {
            return Ok(());
        }
        let field = out.split_off(start);
        let Some(quote) = options.quote.0 else {
            return Err(error!("{} cannot be written without quotes", names::shown(&String::from_utf8_lossy(&field)))
                .hint("leave out the option `quote`"));
        };
        let escape = options.escape().unwrap_or(quote);
        out.push(quote);
        for byte in field {
            if byte == quote || byte == escape {
                out.push(escape);
            }
            out.push(byte);
        }
        out.push(quote);
        Ok(())
    }

    #[inline]
    fn line<T>(
        &self,
        fields: &[(T, Quoting)],
        write: impl Fn(&T, &mut Vec<u8>) -> bool,
        delimiter: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for (at, (field, quoting)) in fields.iter().enumerate() {
            match delimiter {
                _ if at == 0 => {}
                [byte] => out.push(*byte),
                _ => out.extend_from_slice(delimiter),
            }
            let start = out.len();
            if !write(field, out) {
                out.extend_from_slice(self.options.null_value.as_bytes())
            } else if *quoting != Quoting::None {
                if *quoting == Quoting::CommaAndQuotes {
                    for point in out[start..].iter_mut().filter(|byte| **byte == b'.') {
                        *point = b',';
                    }
                }
                self.quote_if_needed(start, out)?
            }
        }
        out.push(b'\n');
        Ok(())
    }
}

impl TextFormat for Lines {
    fn start(&self, out: &mut Vec<u8>) -> Result<()> {
        let write = |name: &&String, out: &mut Vec<u8>| {
            out.extend_from_slice(name.as_bytes());
            true
        };
        if self.table.header {
            self.line(
                &self.names.iter().map(|name| (name, Quoting::Quotes)).collect::<Vec<_>>(),
                write,
                self.options.delimiter().as_bytes(),
                out,
            )
        } else {
            Ok(())
        }
    }

    fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let writers = batch
            .columns()
            .iter()
            .map(|column| Ok((format::writer(column, &self.notation)?, self.quoting(column.data_type()))))
            .collect::<Result<Vec<_>>>()?;
        let delimiter = self.options.delimiter().as_bytes();
        for row in 0..batch.num_rows() {
            self.line(&writers, |writer, out| writer.write(row, out), delimiter, out)?;
        }
        Ok(())
    }

    fn check_append(&self, existing: &Origin) -> Result<()> {
        // The header is taken as it stands, with any columns that have no name.
        let table = TableOptions { header_rows: self.table.header.then_some(1), ..self.table.clone() };
        let Header { names: theirs, options, .. } = header::read(existing, &self.options, &table, true)?;
        if options.delimiter() != self.options.delimiter() {
            let spelt = options.delimiter().escape_default();
            return Err(error!("its fields are separated by `{spelt}`").hint(format!(r#"give delimiter="{spelt}""#)));
        }
        let is_same = |(theirs, ours): (&String, &String)| !table.header || names::same(theirs, ours);
        if theirs.len() == self.names.len() && theirs.iter().zip(&self.names).all(is_same) {
            return Ok(());
        }
        Err(error!("its columns are {}, and the table's are {}", theirs.join(", "), self.names.join(", "))
            .hint("select the same columns in the same order"))
    }
}
