//! A column of a file's text in its table's type.

use base::{Error, Result};
use data::tree::PATTERN_HINT;
use data::{Caster, types};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};

/// How a format spells values in text.
pub trait Parse {
    fn caster(&self) -> &Caster;

    /// Reads the texts. One that does not spell a value of the type becomes null.
    fn attempt(&self, texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        self.caster().read(texts, to)
    }

    /// Reads the texts. One that cannot be read goes to `refuse`, unless it stands for a missing value.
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
