//! Which values count as missing.

use std::sync::Arc;

use base::options::Value;
use base::time::Tz;
use base::{Result, Text, error};
use datafusion::arrow::array::{Array, ArrayRef, Scalar, StringViewArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use types::{Caster, Strictness};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Blanks {
    /// Empty text, only spaces, and `null` in any letter case.
    Usual,
    Listed(Vec<String>),
}

impl Value for Blanks {
    fn parse(text: &Text) -> Result<Self> {
        let items: Vec<serde_json::Value> = serde_json::from_str(text)
            .map_err(|_| error!("expected a JSON list").hint(r#"write it as '''["", "n/a"]'''"#))?;
        let spelt = items.iter().filter(|item| !item.is_null());
        Ok(Self::Listed(spelt.map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect()))
    }
}

impl Blanks {
    pub fn contains(&self, text: &str) -> bool {
        match self {
            Self::Usual => text.bytes().all(|byte| byte == b' ') || text.eq_ignore_ascii_case("null"),
            Self::Listed(texts) => texts.iter().any(|blank| blank == text),
        }
    }

    /// Leaves out the listed blanks that no value of this type can equal.
    pub fn for_type(&self, data_type: &DataType, zone: Tz) -> Self {
        let Self::Listed(texts) = self else { return Self::Usual };
        let fits = |text: &&String| {
            !data_type.is_nested() && Self::Listed(vec![(*text).clone()]).values(data_type, zone).is_ok()
        };
        Self::Listed(texts.iter().filter(fits).cloned().collect())
    }

    /// Casts the listed blanks to a type that is not text. Returns None if no blanks are listed.
    pub fn values(&self, data_type: &DataType, zone: Tz) -> Result<Option<ArrayRef>> {
        let Self::Listed(texts) = self else { return Ok(None) };
        let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(texts));
        if texts.is_empty() {
            return Ok(None);
        }
        Ok(Some(Caster::new(zone, Strictness::Exact).cast(&texts, data_type)?))
    }

    /// Marks the rows whose value is neither null nor blank.
    pub fn filled(&self, column: &ArrayRef, zone: Tz) -> Result<BooleanBuffer> {
        let mut filled =
            column.logical_nulls().map_or_else(|| BooleanBuffer::new_set(column.len()), |nulls| nulls.into_inner());
        if types::is_text(column.data_type()) {
            return Ok(&filled & &self.filled_text(&types::views(column)?));
        }
        if let Some(blanks) = self.values(column.data_type(), zone)? {
            for at in 0..blanks.len() {
                filled = &filled & distinct(column, &Scalar::new(blanks.slice(at, 1)))?.values();
            }
        }
        Ok(filled)
    }

    fn filled_text(&self, text: &StringViewArray) -> BooleanBuffer {
        if *self != Self::Usual {
            return BooleanBuffer::collect_bool(text.len(), |row| !self.contains(text.value(row)));
        }
        // A view starts with the text's length and first four bytes, which settle nearly every value.
        const LOWER_CASE: u32 = 0x2020_2020;
        let views = &text.views()[..];
        BooleanBuffer::collect_bool(text.len(), |row| {
            let (length, head) = (views[row] as u32, (views[row] >> 32) as u32);
            match head as u8 {
                b' ' => !self.contains(text.value(row)),
                _ => (length != 0) & ((length != 4) | (head | LOWER_CASE != u32::from_le_bytes(*b"null"))),
            }
        })
    }
}
