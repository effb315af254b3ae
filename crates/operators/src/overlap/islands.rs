//! Checks intervals, sweeps each group, and lays out the result.

use std::sync::Arc;

use base::{Error, Result, error};
use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, Int64Array, PrimitiveArray, RecordBatch, UInt32Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, filter_record_batch, take};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, Schema, SchemaRef,
};
use runtime::Activity;
use types::format;

use super::sweep::{Island, Rules, Stretch, events};
use super::{Invalid, Output, Overlap, Touching};
use crate::keyed::{Batches, Bucket, Groups, Keyed, normalise, read_spilled};
use crate::node::index_of;

/// The running overlap operator. It works on batches of the kept input columns, followed by the starts and the ends as
/// points.
pub struct Islands {
    pub kept: Vec<usize>,
    pub keys: Vec<usize>,
    pub overlap: Overlap,
    pub output: SchemaRef,
    pub activity: Arc<Activity>,
}

/// The starts and the ends, which are the last two columns of a prepared batch.
pub struct Intervals<'a, T: ArrowPrimitiveType>(&'a PrimitiveArray<T>, &'a PrimitiveArray<T>);

impl<'a, T: ArrowPrimitiveType> Intervals<'a, T> {
    pub fn of(batch: &'a RecordBatch) -> Self {
        Self(batch.column(batch.num_columns() - 2).as_primitive(), batch.column(batch.num_columns() - 1).as_primitive())
    }

    #[inline]
    pub fn at(&self, row: u32) -> (T::Native, Option<T::Native>) {
        (self.0.value(row as usize), self.1.is_valid(row as usize).then(|| self.1.value(row as usize)))
    }
}

/// The starts, the ends and the instants (intervals without length) of a group.
#[derive(Default)]
pub struct Points<P>(pub [Vec<P>; 3]);

impl<P: ArrowNativeTypeOp> Points<P> {
    #[inline]
    pub fn add<T: ArrowPrimitiveType<Native = P>>(
        &mut self,
        intervals: &Intervals<T>,
        rows: impl Iterator<Item = u32>,
        rules: Rules<P>,
    ) {
        for (start, end) in rows.map(|row| intervals.at(row)) {
            let is_instant = !rules.touching_overlaps && end == Some(start);
            self.0[if is_instant { 2 } else { 0 }].push(start);
            self.0[1].extend(end.filter(|_| !is_instant));
        }
    }

    pub fn sort(&mut self) {
        for points in &mut self.0 {
            points.sort_unstable_by(|a, b| a.compare(*b));
        }
    }
}

/// Calls a method that is generic in the type of the points.
macro_rules! by_point_type {
    ($points:expr, $self:ident.$method:ident($($argument:expr),*)) => {
        match $points.data_type() {
            DataType::Int64 => $self.$method::<Int64Type>($($argument),*),
            DataType::Float64 => $self.$method::<Float64Type>($($argument),*),
            _ => $self.$method::<Decimal128Type>($($argument),*),
        }
    };
}

impl Keyed for Islands {
    fn prepare(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let fields = batch.schema_ref().fields();
        let points = |name: &String| {
            let column = batch.column(index_of(fields, name)?);
            self.overlap.points(column).map_err(|error| error.within(format_args!("column `{name}`")))
        };
        let (starts, ends) = (points(&self.overlap.start)?, points(&self.overlap.end)?);
        let valid = by_point_type!(starts, self.valid(&starts, &ends));
        let skipped = valid.len() - valid.count_set_bits();
        if let Some(row) = (!&valid).set_indices().next().filter(|_| self.overlap.invalid == Invalid::Error) {
            return Err(self.invalid_interval(&batch, row, &starts, &ends));
        }
        self.activity.note(skipped, "with a null bound, or an end before its start, skipped by the overlap");
        self.activity.counts().rows_skipped += skipped as u64;
        let bounds = [runtime::private_name!("start"), runtime::private_name!("end")]
            .map(|name| types::field(name, starts.data_type().clone()));
        let schema = Schema::new(self.kept.iter().map(|&at| fields[at].clone()).chain(bounds).collect::<Vec<_>>());
        let columns = self.kept.iter().map(|&at| batch.column(at).clone()).chain([starts, ends]);
        Ok(filter_record_batch(&RecordBatch::try_new(Arc::new(schema), columns.collect())?, &valid.into())?)
    }

    fn keys(&self) -> &[usize] {
        &self.keys
    }

    fn can_shrink(&self) -> bool {
        false
    }

    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        by_point_type!(batch.column(self.kept.len()), self.sweep(batch, groups))
    }

    fn finish_large(&self, group: &mut Bucket, room: usize) -> Result<Option<Batches>> {
        by_point_type!(self.overlap.gap, self.sweep_large(group, room)).map(read_spilled).map(Some)
    }
}

impl Islands {
    fn valid<T: ArrowPrimitiveType>(&self, starts: &ArrayRef, ends: &ArrayRef) -> BooleanBuffer {
        let (starts, ends) = (starts.as_primitive::<T>(), ends.as_primitive::<T>());
        BooleanBuffer::collect_bool(starts.len(), |row| {
            let (start, is_open) = (starts.value(row), ends.is_null(row));
            // Nothing is at or after NaN, not even NaN.
            starts.is_valid(row)
                && start <= if is_open { start } else { ends.value(row) }
                && (self.overlap.open_ended || !is_open)
        })
    }

    fn invalid_interval(&self, batch: &RecordBatch, row: usize, starts: &ArrayRef, ends: &ArrayRef) -> Error {
        let Overlap { keys, start, end, .. } = &self.overlap;
        let shown = |name: &String| {
            format!(
                "{name} = {}",
                batch.column_by_name(name).map(|column| format::value(column, row)).unwrap_or_default()
            )
        };
        let values: Vec<_> = keys.iter().chain([start, end]).map(shown).collect();
        let (fault, remedy) = match (starts.is_null(row), ends.is_null(row)) {
            (true, _) => ("has no start", "mend it"),
            (_, true) if !self.overlap.open_ended => ("has no end", r#"give openEnded="true" if it is still running"#),
            _ => ("ends before it starts", "mend it"),
        };
        error!("an interval {fault}: {}", values.join(", "))
            .hint(format!(r#"{remedy}, or give invalid="skip" to leave such rows out"#))
    }

    pub(super) fn rules<T: ArrowPrimitiveType>(&self) -> Result<Rules<T::Native>> {
        let gap = self.overlap.gap.to_array()?.as_primitive::<T>().iter().flatten().next();
        Ok(Rules { touching_overlaps: self.overlap.touching == Touching::Overlap, gap })
    }

    fn sweep<T: ArrowPrimitiveType>(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        let intervals = Intervals::<T>::of(batch);
        let rules = self.rules::<T>()?;
        let (mut islands, mut stretches, mut points) = (Vec::new(), Vec::new(), Points::default());
        // For each output row, this holds an input row of its group. With `output="rows"`, it holds each input row's
        // island.
        let mut sources = if self.overlap.output == Output::Rows { vec![0; batch.num_rows()] } else { Vec::new() };
        for members in groups.members().iter() {
            for points in &mut points.0 {
                points.clear();
            }
            points.add(&intervals, members.iter().copied(), rules);
            points.sort();
            let events = events(points.0.each_ref().map(|points| points.iter().copied()));
            let first = islands.len();
            match self.overlap.output {
                Output::Timeline => rules.stretches(events, |stretch| stretches.push(stretch)),
                _ => rules.islands(events, |island| islands.push(island)),
            }
            match self.overlap.output {
                Output::Rows => {
                    for &row in members {
                        let (start, end) = intervals.at(row);
                        sources[row as usize] = (first + rules.island_of(&islands[first..], start, end)) as u32;
                    }
                }
                _ => sources.resize(islands.len() + stretches.len(), members[0]),
            }
        }
        let added = match self.overlap.output {
            Output::Timeline => self.stretch_columns::<T>(&stretches)?,
            _ => self.island_columns::<T>(&islands)?,
        };
        self.lay_out(&batch.columns()[..self.kept.len()], added, &sources.into())
    }

    fn bounds<T: ArrowPrimitiveType>(&self, points: PrimitiveArray<T>) -> Result<ArrayRef> {
        Ok(cast(&points.with_data_type(self.overlap.gap.data_type()), &self.overlap.bound_type)?)
    }

    pub(super) fn stretch_columns<T: ArrowPrimitiveType>(
        &self,
        stretches: &[Stretch<T::Native>],
    ) -> Result<Vec<ArrayRef>> {
        Ok(vec![
            self.bounds::<T>(PrimitiveArray::from_iter_values(stretches.iter().map(|stretch| stretch.start)))?,
            self.bounds::<T>(stretches.iter().map(|stretch| stretch.end).collect())?,
            Arc::new(Int64Array::from_iter_values(stretches.iter().map(|stretch| stretch.active))),
        ])
    }

    pub(super) fn island_columns<T: ArrowPrimitiveType>(&self, islands: &[Island<T::Native>]) -> Result<Vec<ArrayRef>> {
        Ok(vec![
            self.bounds::<T>(PrimitiveArray::from_iter_values(islands.iter().map(|island| island.start)))?,
            self.bounds::<T>(islands.iter().map(|island| island.end).collect())?,
            Arc::new(Int64Array::from_iter_values(islands.iter().map(|island| island.peak))),
            self.bounds::<T>(PrimitiveArray::from_iter_values(islands.iter().map(|island| island.peak_at)))?,
            Arc::new(Int64Array::from_iter_values(islands.iter().map(|island| island.intervals))),
        ])
    }

    pub(super) fn lay_out(
        &self,
        kept: &[ArrayRef],
        added: Vec<ArrayRef>,
        sources: &UInt32Array,
    ) -> Result<RecordBatch> {
        let columns: Result<Vec<_>> = match self.overlap.output {
            Output::Rows => kept
                .iter()
                .cloned()
                .map(Ok)
                .chain(added.iter().map(|column| Ok(take(column, sources, None)?)))
                .collect(),
            _ => {
                kept.iter().map(|key| normalise(&take(key, sources, None)?)).chain(added.into_iter().map(Ok)).collect()
            }
        };
        types::batch(&self.output, columns?, sources.len())
    }
}
