//! Cuts a plan into fragments, joined by the few nodes that Ballista turns into shuffles.
//!
//! A task computes one partition of a fragment. It reads that same partition of each input, or all partitions of a
//! gathered one. So a node may stay inside a fragment only if its partitions need nothing from each other.

use std::sync::Arc;

use base::{Result, bail};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::JoinType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary};
use runtime::step::StepExec;

use crate::codec::Codec;
use crate::fragment::Fragment;
use crate::opening::{Opening, Place};

type Plan = Arc<dyn ExecutionPlan>;

/// The nodes whose partitions are computed apart, each from the same partition of its inputs.
const INDEPENDENT: &str = "AggregateExec BoundedWindowAggExec BufferExec CooperativeExec FilterExec \
    ForgetConstantsExec GlobalLimitExec HashJoinExec LocalLimitExec OperatorExec PartialSortExec ProjectionExec \
    SortExec SortExec(TopK) SortMergeJoinExec UnnestExec WindowAggExec";
/// The leaves that a fragment holds itself, if they have one partition.
const SMALL_LEAVES: &str = "EmptyExec LazyMemoryExec PlaceholderRowExec";

fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// Returns the plan as one fragment, whose inputs lead to the other fragments.
pub fn cut(plan: Plan, codec: &Codec) -> Result<Plan> {
    let mut cutter = Cutter { inputs: Vec::new(), codec };
    let inner = cutter.inside(plan)?;
    if cutter.inputs.iter().any(|(input, is_gathered)| !is_gathered && partitions(input) != partitions(&inner)) {
        bail!("its parts do not line up");
    }
    Ok(Arc::new(Fragment::new(inner, cutter.inputs, codec)?))
}

/// The inputs of a fragment so far, each with whether it is gathered.
struct Cutter<'a> {
    codec: &'a Codec,
    inputs: Vec<(Plan, bool)>,
}

impl Cutter<'_> {
    /// Adds an input to the fragment, and returns its opening. `planned` is the part of the plan that `input` stands
    /// for.
    fn open(&mut self, input: Plan, planned: &dyn ExecutionPlan, is_gathered: bool) -> Result<Plan> {
        let place = Place::new(self.inputs.len(), &input, planned.equivalence_properties());
        self.inputs.push((if is_gathered { Arc::new(CoalescePartitionsExec::new(input)) } else { input }, is_gathered));
        Opening::at(place)
    }

    /// Gathers all the plan's rows into one partition. They are computed once, so all tasks see the same rows.
    fn gather(&mut self, plan: Plan) -> Result<Plan> {
        if plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>() {
            let all = self.open(cut(plan.children()[0].clone(), self.codec)?, &*plan, true)?;
            return Ok(replace_children_if_necessary(plan, vec![all])?);
        }
        Ok(Arc::new(CoalescePartitionsExec::new(self.open(cut(plan.clone(), self.codec)?, &*plan, true)?)))
    }

    fn inside(&mut self, plan: Plan) -> Result<Plan> {
        let children: Vec<Plan> = plan.children().into_iter().cloned().collect();
        let is_one_of = |names: &str| names.split_whitespace().any(|name| name == plan.name());
        if plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>() {
            return self.gather(plan);
        } else if let Some(repartition) = plan.downcast_ref::<RepartitionExec>() {
            return self.shuffle(repartition);
        } else if plan.is::<UnionExec>() {
            let union =
                UnionExec::try_new(children.into_iter().map(|child| cut(child, self.codec)).collect::<Result<_>>()?)?;
            return self.open(union, &*plan, false);
        } else if plan.is::<InterleaveExec>() {
            // An interleave must see how its inputs were shuffled, which a fragment does not show.
            return self.shuffle(&RepartitionExec::try_new(
                UnionExec::try_new(children)?,
                plan.output_partitioning().clone(),
            )?);
        } else if let Some(range) = plan.downcast_ref::<LazyMemoryExec>().filter(|_| plan.schema().fields().is_empty())
        {
            // The encoding of a range does not record that its one column is projected away.
            let schema = Arc::new(Schema::new(vec![Field::new("value", DataType::Int64, false)]));
            let whole = self.inside(Arc::new(LazyMemoryExec::try_new(schema, range.generators().clone())?))?;
            return Ok(Arc::new(ProjectionExec::try_new([] as [ProjectionExpr; 0], whole)?));
        } else if let Some(scan) = plan.downcast_ref::<DataSourceExec>() {
            for connector in self.codec.connectors.iter() {
                if let Some(steps) = connector.scan_as_steps(scan, self.codec)? {
                    return self.inside(steps);
                }
            }
            return self.rows(scan);
        } else if plan.is::<EmptyExec>() && partitions(&plan) != 1 {
            let none =
                MemorySourceConfig::try_new_exec(&vec![Vec::new(); partitions(&plan).max(1)], plan.schema(), None)?;
            return self.open(none, &*plan, false);
        }
        let children = match (shared_side(&plan), &children[..]) {
            (Some(needs_one_task), [left, right]) => {
                let left = self.gather(left.clone())?;
                let right = right.clone();
                vec![
                    left,
                    if needs_one_task && partitions(&right) > 1 { self.gather(right) } else { self.inside(right) }?,
                ]
            }
            (_, []) if is_one_of(SMALL_LEAVES) && partitions(&plan) == 1 => Vec::new(),
            _ if has_reversed_aggregate(&plan) => bail!("it has windows in opposite orders"),
            _ if is_one_of(INDEPENDENT) || plan.is::<StepExec>() => {
                children.into_iter().map(|child| self.inside(child)).collect::<Result<_>>()?
            }
            _ if plan.name() == "RecursiveQueryExec" => bail!("it is recursive"),
            _ => bail!("executors cannot run its {}", plan.name()),
        };
        Ok(replace_children_if_necessary(plan, children)?)
    }

    fn rows(&mut self, scan: &DataSourceExec) -> Result<Plan> {
        // Ballista keeps neither the order nor the limit of the rows that it shares out.
        let rows =
            scan.data_source().downcast_ref::<MemorySourceConfig>().filter(|rows| rows.sort_information().is_empty());
        let Some(rows) = rows else { bail!("executors cannot read one of its sources") };
        let batches = if rows.partitions().is_empty() { &[Vec::new()] } else { rows.partitions() };
        let all = MemorySourceConfig::try_new_exec(batches, rows.original_schema(), rows.projection().clone())?;
        let opening = self.open(all, scan, false)?;
        Ok(match scan.fetch() {
            Some(fetch) => Arc::new(LocalLimitExec::new(opening, fetch)),
            None => opening,
        })
    }

    fn shuffle(&mut self, repartition: &RepartitionExec) -> Result<Plan> {
        let input = repartition.input().clone();
        let (keys, count) = match repartition.partitioning() {
            Partitioning::Hash(keys, count) => (keys, *count),
            other if other.partition_count() == 1 => return self.gather(input),
            _ => return self.inside(input),
        };
        // Ballista's shuffle knows none of our functions, so the keys come to it as columns.
        let schema = input.schema();
        let column =
            |at: usize, name: &str| (Arc::new(Column::new(name, at)) as Arc<dyn PhysicalExpr>, name.to_owned());
        let own: Vec<_> = schema.fields().iter().enumerate().map(|(at, field)| column(at, field.name())).collect();
        let mut all = own.clone();
        let mut key_columns = Vec::new();
        for key in keys {
            let name = format!("#key{}", all.len());
            key_columns.push(if key.is::<Column>() { key.clone() } else { column(all.len(), &name).0 });
            if !key.is::<Column>() {
                all.push((key.clone(), name));
            }
        }
        let keyed = cut(Arc::new(ProjectionExec::try_new(all, input)?), self.codec)?;
        let shuffled = Arc::new(RepartitionExec::try_new(keyed, Partitioning::Hash(key_columns, count))?);
        let rows = Arc::new(ProjectionExec::try_new(own, self.open(shuffled, repartition, false)?)?);
        Ok(match repartition.properties().output_ordering() {
            Some(order) => Arc::new(SortExec::new(order.clone(), rows).with_preserve_partitioning(true)),
            None => rows,
        })
    }
}

/// Returns None unless the plan is a join whose every partition sees all the left rows. For such a join, returns
/// whether it must also know which of those rows found a match in any partition.
fn shared_side(plan: &Plan) -> Option<bool> {
    use JoinType::*;
    let reports_left = |kind: &JoinType| !matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark);
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        (*join.partition_mode() != PartitionMode::Partitioned)
            .then(|| join.null_aware || reports_left(join.join_type()))
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        Some(reports_left(join.join_type()))
    } else {
        plan.is::<CrossJoinExec>().then_some(false)
    }
}

/// Whether a window has a reversed aggregate, which the window's encoding would not record.
fn has_reversed_aggregate(plan: &Plan) -> bool {
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    let windows = bounded.or(plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr)).unwrap_or_default();
    windows.iter().any(|window: &Arc<dyn WindowExpr>| {
        let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        let sliding = window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr);
        plain.or(sliding).is_some_and(|aggregate| aggregate.is_reversed())
    })
}
