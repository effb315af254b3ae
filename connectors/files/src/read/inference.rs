//! Turns the survey of a file's column into its type, and tells the user what was not obvious.

use base::names;
use base::time::Tz;
use datafusion::arrow::datatypes::DataType;
use runtime::Activity;
use serde::{Deserialize, Serialize};
use types::{Convention, Presumption, Spelling, Survey};

/// How a column's text is read. The default leaves it as text.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Inferred {
    pub spelling: Spelling,
    pub convention: Convention,
}

impl Inferred {
    /// Decides on the column `name`, with a note if it stays text for a reason that the user can remove.
    pub fn of(name: &str, survey: &Survey, presumption: Presumption, activity: &Activity) -> Self {
        let kinds = survey.kinds;
        let is_mostly_values = kinds.numbers + kinds.moments > kinds.words;
        let convention = match survey.convention(presumption) {
            Ok(convention) => convention,
            Err(ambiguity) => {
                if is_mostly_values {
                    let advice = ambiguity.advice().unwrap_or_default();
                    activity.remark(format!("`{name}` stays text: {}; {advice}", ambiguity.message()));
                }
                return Self::default();
            }
        };
        let inferred = Self { spelling: survey.spelling(convention), convention };
        match &survey.word {
            _ if !types::is_text(&inferred.data_type(Tz::UTC)) => {
                let note = format!("with a mark for a missing value in `{name}`, such as NULL or n/a, read as null");
                activity.note(kinds.null_marks, &note);
            }
            Some(word) if is_mostly_values || is_amount(word) => {
                let word = names::shown(word);
                activity.remark(format!("`{name}` stays text: {word} is not a number or a date"));
            }
            _ => {}
        }
        inferred
    }

    pub fn data_type(self, zone: Tz) -> DataType {
        self.spelling.data_type(zone)
    }
}

/// Whether `text` is a number with a currency or a percent sign.
fn is_amount(text: &str) -> bool {
    let is_sign = |c: char| "$€£¥￥%".contains(c);
    text.contains(is_sign)
        && text.contains(char::is_numeric)
        && text.chars().all(|c| is_sign(c) || c.is_numeric() || c.is_whitespace() || ".,-".contains(c))
}
