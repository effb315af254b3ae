//! The pass over CSV files that comes before their table exists: it surveys columns, and finds the bad rows.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::AsArray;
use futures::TryStreamExt;
use runtime::tasks;
use types::{Presumption, Survey};

use super::decode::CsvDecoder;
use crate::read::bad_rows::BadRow;
use crate::read::scan::Part;
use crate::read::window::Origin;

pub struct Findings {
    /// The survey of each of the table's columns.
    pub surveys: Vec<Survey>,
    /// The bad rows of each file.
    pub bad_rows: Vec<(Origin, Vec<BadRow>)>,
}

/// The columns that a pass surveys, which must be text for the decoder.
pub enum Surveyed {
    /// The pass only finds the bad rows.
    None,
    /// The pass surveys all columns, to infer their types.
    All,
    /// The pass surveys these columns of `schema`, to find their conventions.
    Declared(Vec<usize>),
}

/// Reads all parts once.
pub async fn read_all(decoder: &CsvDecoder, parts: &[Part], surveyed: Surveyed, threads: usize) -> Result<Findings> {
    let shared = Arc::new((decoder.clone(), surveyed));
    let parts = futures::stream::iter(parts.iter().cloned().map(Ok).collect::<Vec<_>>());
    let read = move |part: Part| Ok((part.file, read_part(&shared.0, &part, &shared.1)?));
    let mut results = std::pin::pin!(tasks::map_in_order(parts, threads, read));
    let mut all = Findings {
        surveys: vec![Survey::default(); decoder.casters.len()],
        bad_rows: decoder.files.values().map(|file| (file.origin.clone(), Vec::new())).collect(),
    };
    while let Some((file, (surveys, bad_rows))) = results.try_next().await? {
        for (all, survey) in all.surveys.iter_mut().zip(surveys) {
            all.merge(survey);
        }
        all.bad_rows[file].1.extend(bad_rows);
    }
    Ok(all)
}

fn read_part(decoder: &CsvDecoder, part: &Part, surveyed: &Surveyed) -> Result<(Vec<Survey>, Vec<BadRow>)> {
    let mut surveys = vec![Survey::default(); decoder.casters.len()];
    let mut wanted = match surveyed {
        Surveyed::Declared(columns) => columns.clone(),
        _ => (0..surveys.len()).collect(),
    };
    let stops_at_text = matches!(surveyed, Surveyed::All);
    let mut window = decoder.window(part)?;
    let mut bad_rows = Vec::new();
    while let Some((rows, piece)) = decoder.next_batch(&mut window, part, &wanted)? {
        bad_rows.extend(decoder.tolerance.admit(piece.bad_rows, &window.origin)?);
        if !matches!(surveyed, Surveyed::None) {
            for (&at, column) in wanted.iter().zip(rows.columns()) {
                surveys[at].add_all(column.as_string_view(), &decoder.casters[at].spellings, stops_at_text);
            }
            // A column of `schema` keeps its type whatever it holds, so all its values count.
            wanted.retain(|&at| !(stops_at_text && surveys[at].is_text()));
        }
    }
    Ok((surveys, bad_rows))
}

/// Returns what the files' delimiters, and any column that has decimal commas, suggest about `1.250` and `1,250`.
pub fn presumption(decoder: &CsvDecoder, surveys: &[Survey]) -> Presumption {
    let headers = decoder.files.values().map(|file| &file.header).filter(|header| header.width > 1);
    let by_delimiter = headers.map(|header| match header.options.delimiter() {
        "," => Presumption::DecimalPoint,
        ";" => Presumption::Neither,
        _ => Presumption::PlainNumbers,
    });
    match by_delimiter.reduce(Presumption::weaker).unwrap_or_default() {
        Presumption::Mixed => Presumption::Mixed,
        _ if surveys.iter().any(Survey::has_decimal_commas) => Presumption::Neither,
        presumption => presumption,
    }
}
