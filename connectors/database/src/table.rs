//! A database's table, as its catalog describes it.

use base::time::Tz;
use base::{Result, error, names};
use datafusion::arrow::datatypes::DataType;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    /// Parses `table` or `schema.table`.
    pub fn parse(path: &str) -> Result<Self> {
        let mut parts: Vec<_> = names::split(path, '.').into_iter().map(names::unquote).collect();
        match (parts.pop(), parts.pop(), parts.is_empty()) {
            (Some(name), schema, true) if !name.is_empty() => Ok(Self { schema, name }),
            _ => {
                Err(error!("`{path}` is not a table's name")
                    .hint("write `connection.table` or `connection.schema.table`"))
            }
        }
    }

    /// Hashes the name, ignoring case. The hash must be the same in every release, since it names locks and tables that
    /// outlive a process.
    pub(crate) fn fingerprint(&self) -> u64 {
        names::fold(&self.name)
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }

    /// Returns the name of another table in the same schema.
    pub(crate) fn beside(&self, name: String) -> Self {
        Self { schema: self.schema.clone(), name }
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{schema}.")?;
        }
        f.write_str(&self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    /// The name as the database spells it.
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The keys that the server numbers and that `select *` leaves out. A save may still name them.
    pub invisible_columns: Vec<Column>,
    /// The column names of each unique key. The primary key comes first.
    pub unique_keys: Vec<Vec<String>>,
    /// The reason why a save to the table could not be rolled back, or None if it could.
    pub lacks_transactions: Option<String>,
    pub is_view: bool,
    /// Whether policies limit the rows that this user may see or change.
    pub has_row_security: bool,
    /// Whether the table has a trigger, or could have one that this user cannot see.
    pub may_have_triggers: bool,
    /// Whether new rows must go through a staging table, because the bulk load would fail or store something else.
    pub needs_staging: bool,
}

/// A column of a table or of a query. The fields that serde skips are not needed by a cluster's task to read rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The type as the database spells it.
    pub sql_type: String,
    /// The type that a script sees.
    #[serde(with = "runtime::wire")]
    pub data_type: DataType,
    /// The type in which values travel to and from the server.
    #[serde(with = "runtime::wire")]
    pub wire_type: DataType,
    /// The SQL that wraps the column when it is read; `{}` stands for the column.
    #[serde(skip)]
    pub read_as: &'static str,
    /// The SQL that wraps a value when it is written; `{}` stands for the value.
    #[serde(skip)]
    pub written_as: &'static str,
    #[serde(skip)]
    pub limits: Vec<Limit>,
    /// The description of the elements, if the column is a PostgreSQL array.
    #[serde(skip)]
    pub element: Option<Box<Column>>,
    /// The type without its precision, where only the server can tell whether it would round a value.
    #[serde(skip)]
    pub unrounded_type: Option<String>,
    /// Whether a null may be sent. A trigger may fill a column that cannot store one.
    pub is_nullable: bool,
    /// Whether the column needs a value and has no default, so that the server's bulk load would make one up.
    pub must_be_given: bool,
    /// Whether the server numbers new rows in this column, as with `auto_increment`.
    pub is_serial: bool,
    /// Whether the column is `generated always as identity`, which an insert may set and an update may not.
    pub is_fixed_identity: bool,
    pub is_computed: bool,
    /// The column's collation, if different texts can be equal under it, as when it ignores case.
    pub loose_collation: Option<String>,
    pub filters: Filters,
}

/// Which filters on a column can be pushed down. The server must keep at least the rows that Tailrace would keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filters {
    None,
    AsciiEquality,
    Equality,
    Comparisons,
}

/// A constraint on a column's values. The server would change or refuse a value that breaks it.
#[derive(Clone, Debug)]
pub enum Limit {
    Characters(usize),
    Bytes(usize),
    ExactBytes(usize),
    NoTrailingSpace,
    NoNul,
    OneOf(Vec<String>),
    Range(i128, i128),
    /// The maximum number of digits after the point, in a number or in the seconds of a time.
    FractionDigits(u32),
    SignificantDigits(usize),
    /// The number must be a multiple of ten to this power.
    TrailingZeros(u8),
    Finite,
    NotNan,
    Years(i32, i32),
}

impl Column {
    pub fn new(name: &str, sql_type: &str, data_type: DataType) -> Self {
        Self {
            name: name.to_owned(),
            sql_type: sql_type.to_owned(),
            wire_type: data_type.clone(),
            data_type,
            read_as: "{}",
            written_as: "{}",
            limits: Vec::new(),
            element: None,
            unrounded_type: None,
            is_nullable: true,
            must_be_given: false,
            is_serial: false,
            is_fixed_identity: false,
            is_computed: false,
            loose_collation: None,
            filters: Filters::None,
        }
    }

    /// Says whether the column may hold numbers that no decimal type can. They are saved as text, and a load
    /// chooses their type by their values.
    pub fn is_wide_number(&self) -> bool {
        let is_number = ["decimal", "numeric", "money"].iter().any(|kind| self.sql_type.starts_with(kind));
        is_number && self.element.is_none() && types::is_text(&self.data_type)
    }

    pub fn is_instant(&self) -> bool {
        matches!(self.wire_type, DataType::Timestamp(_, Some(_)))
    }

    /// Gives the column the type that it was saved with, if its `remark` records one.
    pub fn with_remark(mut self, remark: Option<&str>, zone: Tz) -> Self {
        let spelt = remark
            .and_then(|remark| remark.strip_prefix(REMARK))
            .map(|spelt| percent_decode_str(spelt).decode_utf8_lossy());
        if let Some(saved) = spelt.and_then(|spelt| types::parse_type(&spelt, zone).ok()) {
            // A remark that has outlived a change of the column's type means nothing.
            let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == DataType::Boolean;
            if types::is_text(&self.wire_type)
                || (is_number(&saved) && self.wire_type.is_numeric())
                || (saved.is_temporal() && self.wire_type.is_temporal())
            {
                if !(saved.is_integer() && self.data_type.is_integer()) {
                    self.filters = Filters::None;
                }
                self.data_type = saved;
            }
        }
        self
    }
}

const REMARK: &str = "tailrace type ";
const UNSAFE_IN_REMARKS: &AsciiSet = &CONTROLS.add(b'%').add(b'\'').add(b'\\').add(b'*').add(b'/').add(b'=');

/// Percent-encodes text so that it can stand in any SQL comment or string.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, UNSAFE_IN_REMARKS).to_string()
}

/// Returns the remark for a type: a column comment that records a type for which the database has no column type.
pub fn remark(data_type: &DataType) -> String {
    format!("{REMARK}{}", encoded(&types::name(data_type)))
}

impl Table {
    /// Describes a plain table that has no keys.
    pub fn new(name: TableName, columns: Vec<Column>) -> Self {
        Self {
            name,
            columns,
            invisible_columns: Vec::new(),
            unique_keys: Vec::new(),
            lacks_transactions: None,
            is_view: false,
            has_row_security: false,
            may_have_triggers: false,
            needs_staging: false,
        }
    }

    /// Looks a column up by its exact name, or else ignoring case.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let all = || self.columns.iter().chain(&self.invisible_columns);
        all().find(|column| column.name == name).or_else(|| all().find(|column| names::same(&column.name, name)))
    }

    /// Says whether an index keeps any two rows from having the same values in these columns.
    pub fn is_unique_on(&self, columns: &[&Column]) -> bool {
        let is_given = |name: &String| columns.iter().any(|column| column.name == *name);
        self.unique_keys.iter().any(|key| key.iter().all(is_given))
    }
}

/// A foreign key that points at a table.
pub struct Reference {
    pub from: TableName,
    /// Each referring column, with the column that it refers to.
    pub columns: Vec<(String, String)>,
    /// Whether rights or row security may keep this user from reading the referring rows.
    pub is_hidden: bool,
}

/// Returns the numbers in a type such as `decimal(10,2)`.
pub fn sizes(sql_type: &str) -> Vec<usize> {
    let inside = sql_type.split_once('(').and_then(|(_, rest)| rest.split_once(')')).map_or("", |(inside, _)| inside);
    inside.split(',').filter_map(|size| size.trim().parse().ok()).collect()
}
