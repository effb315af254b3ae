//! Joins linked records into entities, and gives each entity its id.

use base::options::Name;
use base::{ErrorKind, Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::{self, Runner, column};
use types::{Caster, Strictness};

use super::MatchOptions;
use crate::keyed::Groups;
use crate::order::{ASCENDING, sql_order};

const NONE: u32 = u32::MAX;

/// Disjoint sets of numbers, also known as union-find. A number's parent is never greater than the number.
pub struct Sets(Vec<u32>);

impl Sets {
    pub fn new(count: usize) -> Self {
        Self((0..count as u32).collect())
    }

    fn leader(&mut self, mut number: u32) -> u32 {
        // Each step halves the path, which keeps later searches short.
        while self.0[number as usize] != number {
            let grandparent = self.0[self.0[number as usize] as usize];
            self.0[number as usize] = grandparent;
            number = grandparent;
        }
        number
    }

    pub fn join(&mut self, a: u32, b: u32) {
        let (a, b) = (self.leader(a), self.leader(b));
        self.0[a.max(b) as usize] = a.min(b);
    }

    /// Returns, for each number, the least one in its set.
    pub fn into_leaders(mut self) -> Vec<u32> {
        for number in 0..self.0.len() {
            self.0[number] = self.0[self.0[number] as usize];
        }
        self.0
    }
}

/// Selects the record's id and the entity's from an earlier result.
pub fn id_columns(previous: LogicalPlan, options: &MatchOptions) -> Result<LogicalPlan> {
    let find = |name| Ok(column(types::find(previous.schema().fields(), "column", name)?.1.name()));
    let columns = [&options.id, &options.entity].into_iter().map(find).collect::<Result<Vec<_>>>();
    plan::project(previous, columns.map_err(|error| error.within("`previousTable`"))?)
}

pub struct Entities {
    /// The records' ids, and then any others that the earlier result has. An id is known by its position here.
    ids: ArrayRef,
    records: usize,
    /// Each row of the earlier result, as its entity's id and its record's.
    previous: Vec<(u32, u32)>,
}

impl Entities {
    /// Checks the records' ids, and reads the earlier result.
    pub async fn new(
        ids: ArrayRef,
        id_column: &Name,
        previous: Option<LogicalPlan>,
        runner: &dyn Runner,
    ) -> Result<Self> {
        let refuse = |what: String| {
            Err(error!("`idCol` must be unique and never null, but `{}` {what}", id_column.text)
                .with_kind(ErrorKind::Data)
                .at(id_column.span))
        };
        let records = ids.len();
        if let nulls @ 1.. = ids.logical_null_count() {
            return refuse(format!("is null in {}", super::counted(nulls as u64, "row", "rows")));
        }
        let mut all = vec![ids];
        if let Some(table) = previous {
            let caster = Caster::new(runner.clock().timezone(), Strictness::Exact);
            for own in runner.collect(table).await?.columns() {
                all.push(caster.cast(own, all[0].data_type()).map_err(|error| error.within("`previousTable`"))?);
            }
        }
        let ids = concat(&all.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let Groups { ids: groups, firsts } = Groups::by(&ids)?;
        if let Some(row) = (0..records).find(|&row| groups[row] as usize != row) {
            return refuse(format!("has {} more than once", names::shown(&types::format::value(&ids, row))));
        }
        let earlier = (ids.len() - records) / 2;
        let position = |row: usize| firsts[groups[row] as usize];
        let rows = (records..records + earlier).filter(|row| ids.is_valid(*row) && ids.is_valid(row + earlier));
        let previous = rows.map(|row| (position(row + earlier), position(row))).collect();
        Ok(Self { ids, records, previous })
    }

    /// Returns the ids, the position among them of each record's entity, and the entities' sizes.
    pub fn assign(mut self, sets: Sets) -> Result<(ArrayRef, Vec<u32>, Vec<u32>)> {
        let order = sql_order(&self.ids, ASCENDING)?;
        let keep_least = |held: &mut u32, id: u32| {
            if *held == NONE || order(id as usize, *held as usize).is_lt() {
                *held = id;
            }
        };
        let leaders = sets.into_leaders();
        let (mut least, mut sizes) = (vec![NONE; self.records], vec![0; self.records]);
        for (record, &leader) in (0..).zip(&leaders) {
            keep_least(&mut least[leader as usize], record);
            sizes[leader as usize] += 1;
        }
        let mut inherited = vec![NONE; self.records];
        self.previous.sort_unstable();
        self.previous.dedup();
        for members in self.previous.chunk_by(|a, b| a.0 == b.0) {
            let old_id = members[0].0;
            let with_most_records = || {
                let mut heirs: Vec<_> =
                    members.iter().filter_map(|(_, record)| leaders.get(*record as usize).copied()).collect();
                heirs.sort_unstable();
                let by_least_id =
                    |a: &[u32], b: &[u32]| order(least[b[0] as usize] as usize, least[a[0] as usize] as usize);
                heirs
                    .chunk_by(u32::eq)
                    .max_by(|a, b| a.len().cmp(&b.len()).then_with(|| by_least_id(a, b)))
                    .map(|run| run[0])
            };
            if let Some(heir) = leaders.get(old_id as usize).copied().or_else(with_most_records) {
                keep_least(&mut inherited[heir as usize], old_id);
            }
        }
        let id_of =
            |leader: u32| Some(inherited[leader as usize]).filter(|id| *id != NONE).unwrap_or(least[leader as usize]);
        sizes.retain(|size| *size > 0);
        Ok((self.ids.clone(), leaders.into_iter().map(id_of).collect(), sizes))
    }
}
