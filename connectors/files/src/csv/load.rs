//! Loads CSV files as a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::options::{Declared, Options};
use base::time::Tz;
use base::{Result, error};
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::{Activity, plan, tasks};
use serde::{Deserialize, Serialize};
use types::{Convention, Survey};

use super::decode::{CsvDecoder, File};
use super::header::{self, Header};
use super::survey::{self, Surveyed};
use super::{CsvOptions, split};
use crate::Load;
use crate::options::{BadRecordOptions, TableOptions, TextOptions, TypeOptions, text_caster};
use crate::read::bad_rows::Tolerance;
use crate::read::heading;
use crate::read::inference::Inferred;
use crate::read::partitions::Partitions;
use crate::read::scan::{Part, TextSource};
use crate::read::share::{Recipe, Share};
use crate::read::window::Origin;

/// What a load has learnt from all its files, and a task needs in order to read any one of them.
#[derive(Serialize, Deserialize)]
struct Layout {
    has_tabs: bool,
    /// Whether a file's columns are found by their names.
    is_named: bool,
    /// How each column spells its values, if that was surveyed.
    conventions: Vec<Convention>,
}

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let text = TextOptions::read(load.options)?;
    let has_tabs = load.inputs.iter().all(|input| crate::options::names_tabs(&input.name));
    let zone = load.runner.clock().timezone();
    let threads = load.runner.context().session_config().target_partitions();
    let table = TableOptions::read(load.options)?;
    let declared = TypeOptions::read(load.options)?.fields(zone)?;
    let origins: Vec<_> =
        load.inputs.iter().map(|input| Origin { input: input.clone(), options: text.clone() }).collect();
    let read_header = header_reader(load.options, has_tabs, declared.is_some())?;
    let all = futures::stream::iter(origins.clone().into_iter().map(Ok));
    let headers: Vec<_> = tasks::map_in_order(all, threads, read_header).try_collect().await?;
    let fields = declared
        .as_ref()
        .map_or_else(|| columns_of(&headers, table.header), |declared| Partitions::without(declared, &load.inputs));
    if fields.is_empty() {
        return Err(error!("{} is empty, so its columns are unknown", load.inputs[0].name)
            .hint("give `schema` to read it as an empty table"));
    }
    let is_renamed = |header: &Header| header.names == headers[0].names && heading::is_renamed(&header.names, &fields);
    let is_named = table.header && !headers.iter().all(is_renamed);
    let mut layout = Layout { has_tabs, is_named, conventions: Vec::new() };
    note_layout(&headers, &Activity::of(&load.runner.context()));
    let mut files = BTreeMap::new();
    let mut parts = Vec::new();
    let is_split = threads > 1 || load.runner.cluster().is_some();
    for (file, (origin, header)) in origins.into_iter().zip(headers).enumerate() {
        if !header.names.is_empty() {
            let ranges = if is_split { split::parts(&origin, header.rows_start, &header.options)? } else { None };
            let ranges = ranges.map_or_else(|| vec![None], |ranges| ranges.into_iter().map(Some).collect());
            parts.extend(ranges.into_iter().map(|bytes| Part { file, input: origin.input.clone(), bytes }));
        }
        files.insert(file, layout.file(origin, header, &fields, &table, declared.is_some())?);
    }
    let mut decoder = decoder(files, &fields, load.options, zone, &load.runner.context())?;
    let infers = table.infer_schema && declared.is_none();
    if declared.is_some() {
        layout.conventions = declared_conventions(&decoder, &parts, threads, load.options).await?;
        decoder.follow(&layout.conventions);
    }
    let mut presumption = survey::presumption(&decoder, &[]);
    if infers || !decoder.tolerance.is_strict() {
        let surveyed = if infers { Surveyed::All } else { Surveyed::None };
        let found = survey::read_all(&decoder, &parts, surveyed, threads).await?;
        decoder.tolerance.set_aside(found.bad_rows, load)?;
        decoder.skips_bad_rows = !decoder.tolerance.is_strict();
        if infers {
            presumption = survey::presumption(&decoder, &found.surveys);
            let mut typed = Vec::new();
            for (field, survey) in fields.iter().zip(&found.surveys) {
                let inferred = Inferred::of(field.name(), survey, presumption, &decoder.activity);
                typed.push(types::field(field.name(), inferred.data_type(zone)));
                layout.conventions.push(inferred.convention);
            }
            decoder.follow(&layout.conventions);
            decoder.schema = plan::with_position(&Schema::new(typed));
        }
    }
    let partitions = Partitions::of(&load.inputs, &fields, declared.as_ref(), zone)?;
    let recipe = Recipe::new("csv", load, &layout)?;
    let table = TextSource::table(Arc::new(decoder.clone()), decoder.schema, parts, &partitions, recipe)?;
    plan::hide_position(plan::scan_as(presumption.source_name(), table)?)
}

fn note_layout(headers: &[Header], activity: &Activity) {
    heading::note_title(headers.iter().map(|header| header.title_rows).sum(), activity);
    if headers.iter().any(|header| header.is_padded) {
        let remark = r#"the space after each delimiter was passed over; ignoreLeadingWhiteSpace="false" keeps it"#;
        activity.remark(remark.into());
    }
}

/// Finds how the columns of `schema` spell their values. That takes a pass over all rows, so it is done only for the
/// columns whose first values are neither plain numbers nor year-first dates.
async fn declared_conventions(
    decoder: &CsvDecoder,
    parts: &[Part],
    threads: usize,
    options: &Options,
) -> Result<Vec<Convention>> {
    let fields = plan::without_position(&decoder.schema);
    let mut samples = vec![Survey::default(); fields.len()];
    for file in decoder.files.values() {
        for row in &file.header.sample {
            for (text, &at) in row.iter().zip(&file.columns).filter_map(|(text, at)| Some((text, at.as_ref()?))) {
                samples[at].add(text, &decoder.casters[at].spellings);
            }
        }
    }
    let needs_survey = |at: &usize| {
        let data_type = fields[*at].data_type();
        let given = decoder.casters[*at].spellings.convention;
        let is_open = types::is_date_or_time(data_type) || (data_type.is_numeric() && given.mark.is_none());
        is_open && samples[*at].needs_convention()
    };
    let surveyed: Vec<_> = (0..fields.len()).filter(needs_survey).collect();
    if surveyed.is_empty() {
        return Ok(Vec::new());
    }
    let as_text: Fields = fields.iter().map(|field| types::field(field.name(), types::TEXT)).collect();
    let as_text = CsvDecoder {
        schema: plan::with_position(&Schema::new(as_text)),
        tolerance: Arc::new(Tolerance::new(BadRecordOptions::read(options)?)),
        ..decoder.clone()
    };
    let surveys = survey::read_all(&as_text, parts, Surveyed::Declared(surveyed), threads).await?.surveys;
    let presumption = survey::presumption(decoder, &surveys);
    // Where no convention is found, the rows that need one are bad rows.
    Ok(surveys.iter().map(|survey| survey.convention(presumption).unwrap_or_default()).collect())
}

pub fn source(share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
    let Recipe { options, zone, .. } = &*share.recipe;
    let layout = share.recipe.learnt::<Layout>()?;
    let schema = share.schema();
    let text = TextOptions::read(options)?;
    let table = TableOptions::read(options)?;
    let has_schema = TypeOptions::read(options)?.fields(*zone)?.is_some();
    let read_header = header_reader(options, layout.has_tabs, has_schema)?;
    let fields = plan::without_position(schema.file_schema());
    let files = share.files.iter().map(|(&at, file)| {
        let origin = Origin { input: file.input.clone(), options: text.clone() };
        Ok((at, layout.file(origin.clone(), read_header(origin)?, &fields, &table, has_schema)?))
    });
    let mut decoder = decoder(files.collect::<Result<_>>()?, &fields, options, *zone, context)?;
    decoder.skips_bad_rows = !decoder.tolerance.is_strict();
    decoder.follow(&layout.conventions);
    Ok(TextSource::of(Arc::new(decoder), schema, Activity::of(context)))
}

fn header_reader(
    given: &Options,
    has_tabs: bool,
    has_schema: bool,
) -> Result<impl Fn(Origin) -> Result<Header> + Clone + use<>> {
    let mut options = CsvOptions::read(given)?;
    if has_tabs && options.delimiter.is_none() {
        options.delimiter = Some("\t".into());
    }
    let shared = Arc::new((options, TableOptions::read(given)?));
    Ok(move |origin: Origin| header::read(&origin, &shared.0, &shared.1, has_schema))
}

impl Layout {
    fn file(
        &self,
        origin: Origin,
        mut header: Header,
        fields: &Fields,
        table: &TableOptions,
        has_schema: bool,
    ) -> Result<File> {
        let columns = match self.is_named {
            _ if header.names.is_empty() => Vec::new(),
            true => {
                heading::matched(&header.names, fields, has_schema).map_err(|error| error.within(&origin.input.name))?
            }
            false => (0..fields.len()).map(Some).collect(),
        };
        if !table.header {
            header.width = fields.len();
        }
        Ok(File { origin, header, columns })
    }
}

fn decoder(
    files: BTreeMap<usize, File>,
    fields: &Fields,
    options: &Options,
    zone: Tz,
    context: &TaskContext,
) -> Result<CsvDecoder> {
    let table = TableOptions::read(options)?;
    Ok(CsvDecoder {
        casters: vec![text_caster(options, zone, table.infer_schema)?; fields.len()],
        table,
        activity: Activity::of(context),
        schema: plan::with_position(&Schema::new(fields.clone())),
        files: files.into(),
        skips_bad_rows: false,
        tolerance: Arc::new(Tolerance::new(BadRecordOptions::read(options)?)),
    })
}

/// Returns every column of any file, in the order first seen. Without headers, the first file sets their number.
fn columns_of(headers: &[Header], are_named: bool) -> Fields {
    let mut seen = std::collections::HashSet::new();
    let headers = headers.iter().filter(|header| !header.names.is_empty()).take(if are_named { usize::MAX } else { 1 });
    let names = headers.flat_map(|header| &header.names).filter(|name| seen.insert(base::names::fold(name)));
    names.map(|name| types::field(name, types::TEXT)).collect()
}
