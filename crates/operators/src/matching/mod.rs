//! The match operator, which finds the records that are one entity.
//!
//! Unlike the other operators it is no plan node: it reads its input at once, into a spool that can spill. Each
//! [rule](rules) then groups the records by its values on the [buckets](crate::keyed), and gives [`links`]. Those join
//! the records' sets, and each set gets the id of its [entity](entities).

mod entities;
mod links;
mod rules;

use std::sync::Arc;

use base::options::Name;
use base::{At, Result, bail, error, names, options};
use datafusion::arrow::array::{ArrayRef, Int32Array, ListArray, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan};
use entities::{Entities, Sets};
use futures::TryStreamExt;
use links::Linker;
pub use rules::{Binder, Condition, Rules};
use runtime::plan::{self, POSITION, Runner, column};
use runtime::{Activity, Spool, Stored, tasks};

use crate::blanks::Blanks;
use crate::input_order::{Ordered, hidden_name};
use crate::order::ASCENDING;

options! {
    pub struct MatchOptions {
        /// Rules between semicolons. A rule lists expressions that must all be equal and not blank. After `where` may
        /// come a further condition on the two records, `a` and `b`, which links them if it holds in either order.
        "rules" rules: Rules,
        /// The column that tells the records apart. Its values must be unique, and never null.
        "idCol" id: Name,
        /// The new column. An entity's id is the least `idCol` of its records, unless `previousTable` says otherwise.
        "entityCol" entity: Name = "entity",
        /// The values that link nothing, as a JSON list, such as placeholders. Nulls, empty text and only spaces never
        /// link. Default: also `null` in any letter case.
        "blanks" blanks: Option<Blanks>,
        /// It is an error if more records than this share a rule's values, which are then likely placeholders.
        "maxShared" max_shared: usize = "1000",
        /// An earlier result, whose entities keep their ids.
        "previousTable" previous: Option<Name>,
        /// Adds an array of the numbers of the rules that linked the record to another. The first rule is 1.
        "ruleCol" rule_column: Option<Name>,
    }
}

/// The input's rows. Their columns are the input's, and then those that the rules compute.
struct Records {
    spool: Arc<Spool>,
    /// Each batch, with the number of its first record.
    batches: Vec<(u32, Stored)>,
    count: usize,
}

impl Records {
    async fn read(plan: LogicalPlan, runner: &dyn Runner) -> Result<Self> {
        let spool = Spool::new(&runner.context());
        let fill = |rows| {
            let spool = spool.clone();
            async move { spool.fill(rows).await }
        };
        let parts = tasks::all(runner.partitions(plan).await?.into_iter().map(fill).collect()).await?;
        let (mut batches, mut count) = (Vec::new(), 0);
        for batch in parts.into_iter().flatten() {
            count += batch.rows();
            batches.push(((count - batch.rows()) as u32, batch));
        }
        if i32::try_from(count).is_err() {
            bail!("a match takes at most {} records", i32::MAX);
        }
        Ok(Self { spool, batches, count })
    }

    fn column(&self, at: usize, data_type: &DataType) -> Result<ArrayRef> {
        let mut parts = vec![datafusion::arrow::array::new_empty_array(data_type)];
        for (_, batch) in &self.batches {
            parts.push(types::compact(batch.read_columns(&[at])?.column(0))?);
        }
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

/// Returns the columns that a match adds.
fn added_fields(input: &LogicalPlan, id: &FieldRef, options: &MatchOptions) -> Result<Vec<FieldRef>> {
    let mut fields = input.schema().fields().to_vec();
    let rule_column = options.rule_column.iter().map(|name| (name, "ruleCol", types::list_of(DataType::Int32)));
    for (name, option, data_type) in
        [(&options.entity, "entityCol", id.data_type().clone())].into_iter().chain(rule_column)
    {
        if fields.iter().any(|field| names::same(field.name(), &name.text)) {
            let refusal = error!("the table already has a column `{}`", name.text);
            return Err(refusal.hint(format!("give the new one another name with `{option}`")).at(name.span));
        }
        fields.push(types::field(&name.text, data_type));
    }
    Ok(fields.split_off(input.schema().fields().len()))
}

/// Matches the input's records, and returns them as a table. With `is_check` it reads no rows, and gives none.
pub async fn run(
    input: LogicalPlan,
    options: &MatchOptions,
    previous: Option<LogicalPlan>,
    binder: &(dyn Binder + Sync),
    runner: &dyn Runner,
    is_check: bool,
) -> Result<LogicalPlan> {
    if plan::is_stream(&input) || previous.iter().any(plan::is_stream) {
        bail!("`!match` needs all records at once, and cannot read a stream");
    }
    let (id_at, id) = types::find(input.schema().fields(), "column", &options.id)?;
    if id.data_type().is_nested() {
        return Err(error!("`idCol` must be a plain value, not {}", types::name(id.data_type())).at(options.id.span));
    }
    let added = added_fields(&input, id, options)?;
    let previous = previous
        .map(|table| entities::id_columns(table, options))
        .transpose()
        .at(options.previous.as_ref().and_then(|name| name.span))?;

    // One column of positions is carried along. Any other order is kept by sorting.
    let ordered = Ordered::of(&input)?;
    let is_position = |name: &String| {
        ordered.plan.schema().field_with_unqualified_name(name).is_ok_and(|own| *own.data_type() == DataType::Int64)
    };
    let (source, position) = match &ordered.keys[..] {
        [] => (input.clone(), None),
        [(name, ASCENDING)] if ordered.is_total && is_position(name) => {
            (ordered.plan.clone(), Some(column(name).alias(POSITION)))
        }
        _ => (ordered.sorted(None), None),
    };
    let mut columns: Vec<Expr> = plan::columns(&input).chain(position.clone()).collect();
    let kept = columns.len();
    let rules = options.rules.bind(&input, binder, &mut |key| {
        columns.push(key.alias(hidden_name()));
        columns.len() - 1
    })?;
    let source = plan::project(source, columns)?;
    let schema = Arc::new(Schema::new([&source.schema().fields()[..kept], &added].concat()));

    let (spool, batches) = if is_check {
        (Spool::new(&runner.context()), Vec::new())
    } else {
        let records = Records::read(source, runner).await?;
        let entities = Entities::new(records.column(id_at, id.data_type())?, &options.id, previous, runner).await?;
        let (mut sets, mut linking_rules, mut links) =
            (Sets::new(records.count), vec![0u64; records.count], Vec::new());
        for (number, rule) in rules.into_iter().enumerate() {
            let linker = Arc::new(Linker::new(rule, number + 1, options, runner.clock().timezone()));
            let mut batches = linker.clone().links(&records.batches, runner.context());
            while let Some(batch) = batches.try_next().await? {
                for (a, b) in links::pairs(&batch) {
                    sets.join(a, b);
                    linking_rules[a as usize] |= 1 << number;
                    linking_rules[b as usize] |= 1 << number;
                }
            }
            links.push(format!("rule {} linked {}", number + 1, counted(linker.linked_pairs(), "pair", "pairs")));
        }
        let (ids, entity_of_record, sizes) = entities.assign(sets)?;
        Activity::of(&runner.context()).remark(format!(
            "{} {} {}, and the largest has {}; {}",
            counted(records.count as u64, "record", "records"),
            if records.count == 1 { "is" } else { "are" },
            counted(sizes.len() as u64, "entity", "entities"),
            sizes.iter().max().unwrap_or(&0),
            links.join(", "),
        ));
        let Records { spool, batches, .. } = records;
        let complete = |(first, stored): (u32, Stored)| {
            let rows = spool.remove(stored)?;
            let own = first as usize..first as usize + rows.num_rows();
            let mut columns = rows.columns()[..kept].to_vec();
            columns.push(take(&ids, &UInt32Array::from(entity_of_record[own.clone()].to_vec()), None)?);
            if options.rule_column.is_some() {
                columns.push(rule_numbers(&linking_rules[own]));
            }
            spool.store(RecordBatch::try_new(schema.clone(), columns)?)
        };
        let batches = batches.into_iter().map(complete).collect::<Result<_>>()?;
        (spool, batches)
    };
    let mut fields = schema.fields().to_vec();
    if position.is_none() {
        let scan = if ordered.keys.is_empty() { plan::scan_unordered } else { plan::scan };
        return scan(spool.into_table(&schema, batches));
    }
    // The spool adds positions of its own, under the same name.
    let carried = hidden_name();
    fields[kept - 1] = types::field(&carried, DataType::Int64);
    let table = plan::scan_unordered(spool.into_table(&Arc::new(Schema::new(fields)), batches))?;
    let columns = plan::columns(&table).map(|own| if own == column(&carried) { own.alias(POSITION) } else { own });
    plan::hide_position(plan::project(table, columns)?)
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Turns each set of rules, which has a bit for each, into an array of their numbers.
fn rule_numbers(sets: &[u64]) -> ArrayRef {
    let numbers = sets.iter().flat_map(|&set| {
        (0..64 - set.leading_zeros() as i32).filter(move |bit| set >> bit & 1 == 1).map(|bit| bit + 1)
    });
    let offsets = OffsetBuffer::from_lengths(sets.iter().map(|set| set.count_ones() as usize));
    let element = datafusion::arrow::datatypes::Field::new_list_field(DataType::Int32, true);
    Arc::new(ListArray::new(Arc::new(element), offsets, Arc::new(Int32Array::from_iter_values(numbers)), None))
}
