//! The options of a merge.

use base::options::{Family, Name};
use base::time::{Moment, Pattern};
use base::{choice, options};
use serde::{Deserialize, Serialize};
use types::DecimalMark;

use crate::blanks::Blanks;

options! {
    pub struct MergeOptions {
        /// The columns that say which records belong together. A row with a blank in its key is passed on
        /// unmerged, and counted in a note.
        "keys" keys: Vec<Name>,
        /// The record's time: a date, a timestamp, or text that spells one. Needed if the policy has validities.
        "timeCol" time: Option<Name>,
        /// The record's source.
        "sourceCol" source: Option<Name>,
        /// A table with a row for each source. Without it, every record is valid and of equal priority.
        "policyTable" policy: Option<Name>,
        /// The policy's column of sources. Default: the name of `sourceCol`.
        "policySourceCol" policy_source: Option<Name>,
        /// The policy's column of priorities, in which the smaller number is the better.
        "priorityCol" priority: Name = "priority",
        /// The policy's column of validities, in days; null means for ever. Default: `validity`, if there is one.
        "validityCol" validity: Option<Name>,
        /// The priority of a source that the policy lacks. Without it, such a source is an error.
        "defaultPriority" default_priority: Option<f64>,
        /// The validity of such a source, in days. Default: for ever.
        "defaultValidity" default_validity: Option<f64>,
        /// The moment at which validity is judged. Default: the start of the run.
        "asOf" as_of: Option<Moment>,
        /// `expiry` ranks valid records by the later expiry before their priority; `priority` leaves that step out.
        "rule" rule: Rule = "expiry",
        /// Which of two records of equal priority is the better.
        "ties" ties: Ties = "newest",
        /// The texts that count as missing, as a JSON list. Default: empty text, only spaces, and `null` in any
        /// letter case. A null always counts.
        "blanks" blanks: Option<Blanks>,
        /// The same for one column, which need not be text.
        "blanks.COLUMN" column_blanks: Family<Blanks>,
        /// How one column's value is chosen from those that are not blank, ties going to the better record.
        /// `collect` gives an array in rank order. `winner` takes the best record's value even if it is blank.
        "strategy.COLUMN" strategies: Family<Strategy>,
        /// Columns that come from one record, such as `"street,city,zip"`: the best in which any is not blank.
        "group.NAME" groups: Family<Vec<Name>>,
        /// How text in `timeCol` and under `min` or `max` spells dates or times, as a Java pattern such as
        /// `dd/MM/yyyy`.
        /// Default: the one spelling that fits all of a column's values.
        "dateFormat|timestampFormat" date_format: Option<Pattern>,
        /// The mark before a fraction, in text that spells numbers.
        /// Default: the one that fits all of a column's values.
        "decimalMark" decimal_mark: Option<DecimalMark>,
        /// Adds a struct that gives, for each merged column, the `source` and `time` of the record that supplied it.
        "lineageCol" lineage: Option<Name>,
    }
}

choice! {
    #[derive(Serialize, Deserialize)]
    pub enum Rule {
        Expiry = "expiry",
        Priority = "priority",
    }
}

choice! {
    #[derive(Serialize, Deserialize)]
    pub enum Ties {
        Newest = "newest",
        Oldest = "oldest",
    }
}

choice! {
    #[derive(Serialize, Deserialize)]
    pub enum Strategy {
        Best = "best",
        Newest = "newest",
        Oldest = "oldest",
        Frequent = "frequent",
        Longest = "longest",
        Min = "min",
        Max = "max",
        Sum = "sum",
        Collect = "collect",
        Winner = "winner",
    }
}
