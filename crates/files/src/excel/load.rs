//! Workbooks as a table: a sheet of each.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use base::options::Declared;
use base::{Result, names};
use data::{Activity, Spool, tasks, types};
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;

use super::ExcelOptions;
use super::book::Workbook;
use super::cell::Values;
use super::pieces::{Column, Evidence, Gathered, Others, Pieces};
use super::sheet::{Row, Sheet};
use crate::Load;
use crate::options::{BadRecordOptions, TableOptions, Treatment, TypeOptions, text_caster};
use crate::read::flaws::{Flaw, Source, Tolerance};
use crate::read::inference::Inferred;
use crate::read::nested::{self, Layout, Piece};
use crate::read::partitions::Partitions;
use crate::read::typed::Parse;
use crate::read::{Input, heading, totals};

struct Reader {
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

    fn lines_of(&self, flaws: &[Flaw]) -> Result<Vec<u64>> {
        Ok(flaws.iter().map(|flaw| flaw.offset + 1).collect())
    }
}

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let (typing, context, zone) =
        (TypeOptions::read(load.options)?, load.runner.context(), load.runner.clock().timezone());
    let (declared, threads) = (typing.fields(zone)?, context.session_config().target_partitions());
    let table = TableOptions::read(load.options)?;
    let reader = Arc::new(Reader {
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
    let (mut pieces, mut flawed, mut order, mut found) = (Vec::new(), Vec::new(), Vec::new(), HashMap::new());
    while let Some((source, columns, gathered)) = sheets.try_next().await? {
        for (field, evidence) in columns.into_iter().filter_map(|column| Some((column.field?, column.evidence))) {
            let all = found.entry(names::fold(field.name())).or_insert_with(|| {
                order.push(field);
                Evidence::default()
            });
            all.merge(evidence);
        }
        pieces.extend(gathered.pieces);
        flawed.push((source, gathered.flaws));
    }
    reader.tolerance.set_aside(flawed, load)?;
    let infer = |name: &str| found[&names::fold(name)].inferred(name, &reader.activity);
    let inferred: Vec<_> = order.iter().map(|field| infer(field.name())).collect();
    let typed = order.iter().zip(&inferred).map(|(field, it)| types::field(field.name(), it.data_type(zone)));
    let fields = reader.declared.clone().unwrap_or_else(|| typed.collect());
    if reader.infers() {
        let (shared, fields) = (reader.clone(), fields.clone());
        let convert = move |piece| shared.convert(piece, &fields, &inferred);
        pieces = tasks::map_in_order(futures::stream::iter(pieces.into_iter().map(Ok)), threads, convert)
            .try_collect()
            .await?;
    }
    nested::table(pieces, Layout::new(fields, load.options, zone)?, reader.spool.clone(), load).await
}

impl Reader {
    fn infers(&self) -> bool {
        self.table.infer_schema && self.declared.is_none()
    }

    fn read(&self, file: usize, source: Rows) -> Result<(Rows, Vec<Column>, Gathered)> {
        let (columns, mut gathered) = self.gather(file, &source.0).map_err(|error| error.within(&source.0.name))?;
        gathered.flaws = self.tolerance.admit(gathered.flaws, &source)?;
        self.activity.counts().bytes_read += source.0.size;
        Ok((source, columns, gathered))
    }

    fn gather(&self, file: usize, input: &Input) -> Result<(Vec<Column>, Gathered)> {
        let mut workbook = Workbook::open(input)?;
        let table = &self.table;
        let mut sheet = workbook.sheet(&self.options, table.infer_schema)?;
        let past = |row: u32, count: usize| row.saturating_add(count.try_into().unwrap_or(u32::MAX));
        let mut next_row = past(self.options.address.rows.start, table.skip_rows.unwrap_or(0));
        let (mut top, mut row) = (Vec::new(), Row::default());
        while table.header && top.len() < heading::SAMPLE_ROWS && sheet.read(&mut row)? {
            top.extend((row.number >= next_row).then(|| std::mem::take(&mut row)));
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
            let (name, others) = (&sheet.name, sheet.passed_over.join("`, `"));
            let note = format!("read from the sheet `{name}`, and none from `{others}`; `sheetName` chooses a sheet");
            self.activity.note(pieces.gathered.rows + names.len().min(1), &note);
        }
        if names.is_empty() && others == Others::Added {
            for (at, column) in pieces.columns.iter_mut().enumerate() {
                column.field = Some(types::field(heading::unnamed(at), types::TEXT));
            }
        }
        Ok((pieces.columns, pieces.gathered))
    }

    /// Adds the rows from `next_row` on. Those `ahead` have been read already.
    fn fill(&self, pieces: &mut Pieces, mut ahead: VecDeque<Row>, sheet: &mut Sheet, mut next_row: u32) -> Result<()> {
        let (mut row, mut spare, mut skipped) = (Row::default(), Row::default(), 0);
        while !self.tolerance.is_exceeded(pieces.gathered.flaws.len()) {
            let has_row = ahead.pop_front().map(|own| row = own).is_some() || sheet.read(&mut row)?;
            let gap = next_row..if has_row { row.number } else { sheet.end };
            match self.table.empty_rows {
                Some(Treatment::Keep) => gap.into_iter().try_for_each(|number| pieces.push(&Row::empty(number)))?,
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

    /// The sheet's columns, given those of its header, which may be empty.
    fn columns(&self, names: &[String]) -> Result<(Vec<Column>, Others)> {
        let Some(fields) = &self.declared else {
            let field = |name: &String| (!name.is_empty()).then(|| types::field(name, types::TEXT));
            return Ok((names.iter().map(field).map(Column::of).collect(), Others::Added));
        };
        if names.is_empty() || (self.is_only_file && heading::is_renamed(names, fields)) {
            return Ok((fields.iter().cloned().map(Some).map(Column::of).collect(), Others::Refused));
        }
        let names = heading::filled(names.to_vec());
        let places = heading::matched(&names, fields, true)?.into_iter();
        Ok((places.map(|place| Column::of(place.map(|at| fields[at].clone()))).collect(), Others::LeftOut))
    }

    /// Brings a piece of text to the types that all the cells have shown.
    fn convert(&self, Piece { file, rows }: Piece, fields: &Fields, inferred: &[Inferred]) -> Result<Piece> {
        let texts = self.spool.remove(rows)?;
        let (mut own, mut columns, mut refusal) = (Vec::new(), Vec::new(), None);
        for (field, column) in texts.schema().fields().iter().zip(texts.columns()) {
            let (field, convention) = match types::position(fields, field.name()) {
                Some(at) => (&fields[at], inferred[at].convention),
                None => (field, Default::default()),
            };
            columns
                .push(Values(self.values.0.with(convention)).typed(column, field, |_, error| refusal = Some(error))?);
            own.push(field.clone());
        }
        refusal.map_or(Ok(()), Err)?;
        Ok(Piece {
            file,
            rows: self.spool.store(types::batch(&Arc::new(Schema::new(own)), columns, texts.num_rows())?)?,
        })
    }
}
