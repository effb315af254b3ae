//! Converts a column of a file's text to its type in the table.

use base::{Error, Result};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use types::Caster;
use types::tree::PATTERN_HINT;

/// Parses values from the text in which a format spells them. A result has one row for each text, and a text that
/// cannot be parsed does not fail the call.
pub trait Parse {
    fn caster(&self) -> &Caster;

    /// Parses the texts. One that does not spell a value of the type becomes null.
    fn attempt(&self, texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        self.caster().read(texts, to)
    }

    /// Parses the texts, and calls `refuse` for each one that cannot be parsed, unless it stands for a missing value.
    fn typed(&self, texts: &ArrayRef, field: &FieldRef, mut refuse: impl FnMut(usize, Error)) -> Result<ArrayRef> {
        let to = field.data_type();
        if types::is_text(to) {
            return Ok(texts.clone());
        }
        let values = self.attempt(texts, to)?;
        for row in self.caster().unread_rows(texts.as_string_view(), &values) {
            let hint = match to {
                _ if types::is_date_or_time(to) => PATTERN_HINT,
                _ if to.is_numeric() => {
                    r#"give `nullValue` if it stands for no value; or give decimalMark="," for 1.234,5 or decimalMark="." for 1,234.5"#
                }
                _ => "give `nullValue` if it stands for no value",
            };
            refuse(row, Caster::failure(texts, row, to).within(format_args!("column `{}`", field.name())).hint(hint));
        }
        Ok(values)
    }
}

impl Parse for Caster {
    fn caster(&self) -> &Caster {
        self
    }
}
