//! Options that several formats share.

use std::io::Write;

use base::options::{Declared, Options, Value};
use base::time::{Pattern, Tz};
use base::{At, Error, Result, Text, bail, choice, options};
use datafusion::arrow::datatypes::Fields;
use types::{Caster, Convention, DecimalMark, Spellings, Strictness};

options! {
    pub struct TextOptions {
        /// The text's encoding, such as `gbk` or `latin1`. A byte-order mark overrides it.
        "encoding|charset" encoding: Option<Encoding>,
        /// Default: by the file's name, which may end in `.gz`, `.zst` or `.bz2`.
        "compression|codec" compression: Option<Compression>,
    }
}

options! {
    pub struct TableOptions {
        /// The first row names the columns. Several files are then matched by those names, in any letter case.
        "header|useHeader" header: bool = "false",
        /// Finds each column's type from all its values. Codes such as `007` stay text, and long numbers whole.
        "inferSchema" infer_schema: bool = "false",
        /// How many lines, such as a title, stand before the header or the first row. Default: none, but a title
        /// above a header is passed over, with a note.
        "skipRows" skip_rows: Option<usize>,
        /// How many rows the header has. The names are in the first; the others, such as units, are left out.
        /// Default: 1, but a header that seems to have two rows is an error.
        "headerRows" header_rows: Option<usize>,
        /// What becomes of a row in which every value is missing. Default: kept from CSV and left out of a sheet, with
        /// a note.
        "emptyRows" empty_rows: Option<Treatment>,
        /// What becomes of a last row that has a label such as `Total` or `合计`, and no other text. Default: it is an
        /// error.
        "totalRow" total_row: Option<Treatment>,
    }
}

choice! {
    pub enum Treatment {
        Keep = "keep",
        Skip = "skip",
    }
}

impl TableOptions {
    pub fn check(&self) -> Result<()> {
        if self.header_rows.is_some_and(|rows| rows == 0 || !self.header) {
            bail!(r#"`headerRows` is at least 1, and needs header="true""#);
        }
        Ok(())
    }
}

options! {
    pub struct TypeOptions {
        /// The columns and their types, such as `"id int, tags array<string>"`. Other columns are left out, and a
        /// value that its type cannot hold is an error; only `float` and `double` round.
        "schema" schema: Option<Schema>,
        /// How dates are spelt, as a Java pattern such as `dd/MM/yyyy`. Default: see `inferSpellings`.
        "dateFormat" date_format: Option<Pattern>,
        /// How timestamps are spelt, as a Java pattern. Default: see `inferSpellings`.
        "timestampFormat" timestamp_format: Option<Pattern>,
        /// Finds how each column spells its dates and numbers, from all its values. With `false`, which is a
        /// stream's default, only year-first dates and plain numbers are read without a further option.
        "inferSpellings" infers_spellings: bool = "true",
    }
}

options! {
    pub struct BadRecordOptions {
        /// A folder for the rows that cannot be read, which are kept there as JSON Lines with their file, line and
        /// reason. Without it, such a row is an error.
        "badRecordsPath" path: Option<String>,
        /// More bad rows than this are an error even so.
        "maxBadRecords" max_bad: usize = "10000",
        /// Accepted for Spark's sake. Tailrace finds records over several lines without being told.
        "multiLine" multi_line: bool = "false",
    }
}

options! {
    pub struct FolderOptions {
        /// What an overwrite of a partitioned folder replaces: `dynamic`, only the partitions in the data, or
        /// `static`, all of them. Required then.
        "partitionOverwriteMode" partitions: Option<PartitionOverwrite>,
    }
}

choice! {
    pub enum PartitionOverwrite {
        Dynamic = "dynamic",
        Static = "static",
    }
}

choice! {
    pub enum Compression {
        None = "none",
        Gzip = "gzip",
        Zstd = "zstd",
        Bzip2 = "bzip2",
    }
}

impl Compression {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::Bzip2 => ".bz2",
        }
    }

    /// Returns the value of the option `compression` that chooses this.
    pub fn name(self) -> &'static str {
        Self::CHOICES[self as usize]
    }

    /// Compresses one piece of a file. Every codec allows separately compressed pieces to be concatenated.
    pub fn compress(self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(match self {
            Self::None => bytes,
            Self::Zstd => zstd::bulk::compress(&bytes, zstd::DEFAULT_COMPRESSION_LEVEL)?,
            Self::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::default());
                encoder.write_all(&bytes)?;
                encoder.finish()?
            }
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(&bytes)?;
                encoder.finish()?
            }
        })
    }

    pub fn of_name(name: &str) -> Self {
        [Self::Gzip, Self::Zstd, Self::Bzip2]
            .into_iter()
            .find(|kind| name.to_ascii_lowercase().ends_with(kind.suffix()))
            .unwrap_or(Self::None)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Encoding(pub &'static encoding_rs::Encoding);

impl Value for Encoding {
    fn parse(text: &Text) -> Result<Self> {
        let known = encoding_rs::Encoding::for_label_no_replacement(text.as_bytes());
        known.map(Self).ok_or_else(|| {
            Error::unknown("encoding", text, ["utf-8", "utf-16", "gbk", "gb18030", "big5", "shift_jis", "latin1"])
        })
    }
}

#[derive(Clone)]
pub struct Schema(Text);

impl Value for Schema {
    fn parse(text: &Text) -> Result<Self> {
        types::parse_schema(text, Tz::UTC).map(|_| Self(text.clone()))
    }
}

impl TypeOptions {
    pub fn fields(&self, zone: Tz) -> Result<Option<Fields>> {
        self.schema.as_ref().map(|Schema(text)| types::parse_schema(text, zone).at(text.span())).transpose()
    }

    pub fn spellings(&self) -> Spellings {
        let order = self.date_format.iter().chain(&self.timestamp_format).find_map(Pattern::date_order);
        Spellings {
            date: self.date_format.clone(),
            timestamp: self.timestamp_format.clone(),
            is_base64: true,
            convention: Convention { order, mark: None },
            infers: self.infers_spellings,
            has_null_marks: false,
        }
    }

    pub fn caster(&self, zone: Tz) -> Caster {
        Caster { zone, strictness: Strictness::Exact, spellings: self.spellings() }
    }
}

options! {
    pub struct NumberOptions {
        /// The mark before a fraction. Thousands may be set apart by the other mark or by spaces. Default: the mark
        /// that fits all of a column's values.
        "decimalMark" decimal_mark: Option<DecimalMark>,
    }
}

/// Returns the caster for a format in which every value is text. Under `inferSchema`, which a stream gives beside the
/// `schema` that it has inferred, marks such as `n/a` are null.
pub fn text_caster(options: &Options, zone: Tz, infers_schema: bool) -> Result<Caster> {
    let mut caster = TypeOptions::read(options)?.caster(zone);
    caster.spellings.convention.mark = NumberOptions::read(options)?.decimal_mark;
    caster.spellings.has_null_marks = infers_schema;
    Ok(caster)
}

/// Whether a file's name says that tabs stand between its fields.
pub fn names_tabs(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(&format!(".tsv{}", Compression::of_name(name).suffix()))
}
