//! Loads workbooks as a table, from one sheet of each.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use base::options::Declared;
use base::{Result, names};
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::{Activity, Spool, tasks};

use super::ExcelOptions;
use super::book::Workbook;
use super::cell::Values;
use super::pieces::{Column, Evidence, ExtraColumns, Gathered, Pieces};
use super::sheet::{Row, Sheet};
use crate::Load;
use crate::options::{BadRecordOptions, TableOptions, Treatment, TypeOptions, text_caster};
use crate::read::bad_rows::{BadRow, Source, Tolerance};
use crate::read::inference::Inferred;
use crate::read::nested::{self, Layout, Piece};
use crate::read::partitions::Partitions;
use crate::read::typed::Parse;
use crate::read::{Input, heading, totals};

struct SheetReader {
    options: ExcelOptions,
    table: TableOptions,
    declared: Option<Fields>,
    is_only_file: bool,
    values: Values,
    tolerance: Tolerance,
    spool: Arc<Spool>,
    activity: Arc<Activity>,
}

struct Rows(Arc<Input>);

impl Source for Rows {
    const LINE: &'static str = "row";

    fn input(&self) -> &Input {
        &self.0
    }

    fn lines_of(&self, bad_rows: &[BadRow]) -> Result<Vec<u64>> {
        Ok(bad_rows.iter().map(|bad_row| bad_row.offset + 1).collect())
    }
}

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let typing = TypeOptions::read(load.options)?;
    let context = load.runner.context();
    let zone = load.runner.clock().timezone();
    let declared = typing.fields(zone)?;
    let threads = context.session_config().target_partitions();
    let table = TableOptions::read(load.options)?;
    let reader = Arc::new(SheetReader {
        options: ExcelOptions::read(load.options)?,
        declared: declared.as_ref().map(|declared| Partitions::without(declared, &load.inputs)),
        is_only_file: load.inputs.len() == 1,
        values: Values(text_caster(load.options, zone, table.infer_schema)?),
        table,
        tolerance: Tolerance::new(BadRecordOptions::read(load.options)?),
        spool: Spool::new(&context),
        activity: Activity::of(&context),
    });
    // Excel keeps such a file beside a workbook that is open.
    let is_lock = |input: &Input| input.name.rsplit('/').next().is_some_and(|name| name.starts_with("~$"));
    let files: Vec<_> = load.inputs.iter().cloned().enumerate().filter(|(_, input)| !is_lock(input)).collect();
    reader.activity.counts().bytes_to_read += files.iter().map(|(_, input)| input.size).sum::<u64>();
    let shared = reader.clone();
    let read = move |(file, input)| shared.read(file, Rows(input));
    let mut sheets =
        std::pin::pin!(tasks::map_in_order(futures::stream::iter(files.into_iter().map(Ok)), threads, read));
    let mut pieces = Vec::new();
    let mut bad_rows_by_file = Vec::new();
    let mut order = Vec::new();
    let mut found = HashMap::new();
    while let Some((source, columns, gathered)) = sheets.try_next().await? {
        for (field, evidence) in columns.into_iter().filter_map(|column| Some((column.field?, column.evidence))) {
            let all = found.entry(names::fold(field.name())).or_insert_with(|| {
                order.push(field);
                Evidence::default()
            });
            all.merge(evidence);
        }
        pieces.extend(gathered.pieces);
        bad_rows_by_file.push((source, gathered.bad_rows));
    }
    reader.tolerance.set_aside(bad_rows_by_file, load)?;
    let infer = |name: &str| found[&names::fold(name)].inferred(name, &reader.activity);
    let inferred: Vec<_> = order.iter().map(|field| infer(field.name())).collect();
    let typed = order.iter().zip(&inferred).map(|(field, it)| types::field(field.name(), it.data_type(zone)));
    let fields = reader.declared.clone().unwrap_or_else(|| typed.collect());
    if reader.infers() {
        let shared = reader.clone();
        let fields = fields.clone();
        let convert = move |piece| shared.convert(piece, &fields, &inferred);
        pieces = tasks::map_in_order(futures::stream::iter(pieces.into_iter().map(Ok)), threads, convert)
            .try_collect()
            .await?;
    }
    let mut layout = Layout::new(fields, load.options, zone)?;
    if found.values().any(|evidence| evidence.has_points) {
        layout.presumption = types::Presumption::SomePoints;
    }
    nested::table(pieces, layout, reader.spool.clone(), load).await
}

impl SheetReader {
    fn infers(&self) -> bool {
        self.table.infer_schema && self.declared.is_none()
    }

    fn read(&self, file: usize, source: Rows) -> Result<(Rows, Vec<Column>, Gathered)> {
        let (columns, mut gathered) = self.gather(file, &source.0).map_err(|error| error.within(&source.0.name))?;
        gathered.bad_rows = self.tolerance.admit(gathered.bad_rows, &source)?;
        self.activity.counts().bytes_read += source.0.size;
        Ok((source, columns, gathered))
    }

    fn gather(&self, file: usize, input: &Input) -> Result<(Vec<Column>, Gathered)> {
        let mut workbook = Workbook::open(input)?;
        let table = &self.table;
        let mut sheet = workbook.sheet(&self.options, table.infer_schema)?;
        let past = |row: u32, count: usize| row.saturating_add(count.try_into().unwrap_or(u32::MAX));
        let mut next_row = past(self.options.address.rows.start, table.skip_rows.unwrap_or(0));
        let mut top = Vec::new();
        let mut row = Row::default();
        while table.header && top.len() < heading::SAMPLE_ROWS && sheet.read(&mut row)? {
            if row.number >= next_row {
                top.push(std::mem::take(&mut row));
            }
        }
        let mut texts: Vec<_> = top.iter().map(Row::texts).collect();
        if heading::may_have_title(table) {
            let title_rows = heading::title_rows(&texts, |row| top[row - 1].number + 1 < top[row].number);
            heading::note_title(title_rows, &self.activity);
            top.drain(..title_rows);
            texts.drain(..title_rows);
        }
        let mut names = Vec::new();
        if let Some(header) = top.first() {
            names = heading::names(&texts, table, self.declared.is_some())?;
            next_row = past(header.number, table.header_rows.unwrap_or(1));
        }
        let (columns, others) = self.columns(&names)?;
        let mut pieces = Pieces {
            file,
            spool: &self.spool,
            values: &self.values,
            infers: self.infers(),
            others,
            first_column: self.options.address.columns.start,
            columns,
            gathered: Gathered::default(),
        };
        self.fill(&mut pieces, top.into(), &mut sheet, next_row)?;
        if !sheet.passed_over.is_empty() {
            let name = &sheet.name;
            let others = sheet.passed_over.join("`, `");
            let note = format!("read from the sheet `{name}`, and none from `{others}`; `sheetName` chooses a sheet");
            self.activity.note(pieces.gathered.rows + names.len().min(1), &note);
        }
        if names.is_empty() && others == ExtraColumns::Added {
            for (at, column) in pieces.columns.iter_mut().enumerate() {
                column.field = Some(types::field(heading::unnamed(at), types::TEXT));
            }
        }
        Ok((pieces.columns, pieces.gathered))
    }

    /// Adds the rows from `next_row` on. The rows in `ahead` have been read from the sheet already.
    fn fill(&self, pieces: &mut Pieces, mut ahead: VecDeque<Row>, sheet: &mut Sheet, mut next_row: u32) -> Result<()> {
        let mut row = Row::default();
        let mut spare = Row::default();
        let mut skipped = 0;
        while !self.tolerance.is_exceeded(pieces.gathered.bad_rows.len()) {
            let has_row = match ahead.pop_front() {
                Some(next) => {
                    row = next;
                    true
                }
                None => sheet.read(&mut row)?,
            };
            let gap = next_row..if has_row { row.number } else { sheet.end };
            match self.table.empty_rows {
                Some(Treatment::Keep) => {
                    for number in gap {
                        pieces.push(&Row::empty(number))?;
                    }
                }
                None if has_row => skipped += gap.len(),
                _ => {}
            }
            if !has_row {
                break;
            } else if row.number < next_row {
                continue;
            }
            next_row = row.number + 1;
            let may_be_total = ahead.is_empty()
                && (pieces.columns.len() > 1 || row.cells().count() > 1)
                && totals::has_label(row.cells().map(|(.., text)| text));
            if may_be_total {
                if sheet.read(&mut spare)? {
                    ahead.push_back(std::mem::take(&mut spare));
                } else if totals::is_left_out(&row.texts(), &self.table)
                    .map_err(|error| error.within(format_args!("row {next_row}")))?
                {
                    break;
                }
            }
            pieces.push(&row)?;
        }
        self.activity.note(skipped, r#"without values left out of a sheet; emptyRows="keep" keeps them"#);
        pieces.close_piece()
    }

    /// Returns the sheet's columns, given the `names` in its header, which may be empty.
    fn columns(&self, names: &[String]) -> Result<(Vec<Column>, ExtraColumns)> {
        let Some(fields) = &self.declared else {
            let field = |name: &String| (!name.is_empty()).then(|| types::field(name, types::TEXT));
            return Ok((names.iter().map(field).map(Column::of).collect(), ExtraColumns::Added));
        };
        if names.is_empty() || (self.is_only_file && heading::is_renamed(names, fields)) {
            return Ok((fields.iter().cloned().map(Some).map(Column::of).collect(), ExtraColumns::Refused));
        }
        let names = heading::filled(names.to_vec());
        let places = heading::matched(&names, fields, true)?.into_iter();
        Ok((places.map(|place| Column::of(place.map(|at| fields[at].clone()))).collect(), ExtraColumns::LeftOut))
    }

    /// Converts a piece from text to the types that were inferred from all the cells.
    fn convert(&self, Piece { file, rows }: Piece, fields: &Fields, inferred: &[Inferred]) -> Result<Piece> {
        let texts = self.spool.remove(rows)?;
        let mut own = Vec::new();
        let mut columns = Vec::new();
        let mut refusal = None;
        for (field, column) in texts.schema().fields().iter().zip(texts.columns()) {
            let (field, convention) = match types::position(fields, field.name()) {
                Some(at) => (&fields[at], inferred[at].convention),
                None => (field, Default::default()),
            };
            columns
                .push(Values(self.values.0.with(convention)).typed(column, field, |_, error| refusal = Some(error))?);
            own.push(field.clone());
        }
        if let Some(error) = refusal {
            return Err(error);
        }
        Ok(Piece {
            file,
            rows: self.spool.store(types::batch(&Arc::new(Schema::new(own)), columns, texts.num_rows())?)?,
        })
    }
}
