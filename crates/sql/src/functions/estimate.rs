//! `approx_count_distinct`: HyperLogLog over Spark's hash, so that the estimate is Spark's for all but a middle range.

use std::sync::Arc;

use base::bail;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use super::Function;
use super::Wants::{Any, Double};
use super::aggregates::aggregate;
use super::rowwise::rowwise;
use crate::value::Value;

pub const FUNCTIONS: &[Function] = &[
    aggregate("approx_count_distinct", |it| {
        let given = it.call.some(1, &[Any, Double])?;
        let site = it.call.site;
        let bits = match given.get(1).map_or(Value::from(0.05), |error| error.clone().folded()).literal() {
            Some(ScalarValue::Float64(Some(error))) => (2.0 * (1.106 / error).log2()).ceil(),
            _ => bail!("the relative error must be a constant"),
        };
        if !(4.0..=24.0).contains(&bits) {
            bail!("the relative error must be from 0.0003 to 0.39");
        }
        let hash = site.call("xxhash64", given[..1].into())?;
        let hash = site.choose(vec![(given[0].expr.clone().is_not_null(), hash)], Value::null())?;
        let function = Sketch::new(bits as u32);
        let registers = it.compute(Arc::new(AggregateUDF::from(function)), vec![hash], DataType::Binary);
        site.coalesce(vec![site.call("#estimate", vec![registers])?, 0i64.into()])
    }),
    rowwise!("#estimate", (registers: &[u8]) -> i64 { estimate(registers).round() as i64 }),
];

fn estimate(registers: &[u8]) -> f64 {
    let count = registers.len() as f64;
    let correction = match registers.len() {
        16 => 0.673,
        32 => 0.697,
        64 => 0.709,
        _ => 0.7213 / (1.0 + 1.079 / count),
    };
    let raw = correction * count * count / registers.iter().map(|rank| 0.5f64.powi((*rank).into())).sum::<f64>();
    let occupied: f64 = registers.iter().filter(|rank| **rank > 0).map(|rank| 0.5f64.powi((*rank).into())).sum();
    match registers.iter().filter(|rank| **rank == 0).count() {
        empty @ 1.. if raw <= 2.5 * count => count * (count / empty as f64).ln(),
        _ if raw >= 5.0 * count || count >= f64::from(1 << 19) => raw,
        // Here the raw estimate is too high, which Spark corrects by a table of measured errors.
        empty => correction * count * count / (occupied + count * sigma(empty as f64 / count)),
    }
}

/// Weighs the empty registers, given their share, so that the estimate has no bias. The series is from Otmar Ertl,
/// "New cardinality estimation algorithms for HyperLogLog sketches" (2017).
fn sigma(share: f64) -> f64 {
    share + (1..32).map(|k| share.powf(2f64.powi(k)) * 2f64.powi(k - 1)).sum::<f64>()
}

/// The aggregate that builds a HyperLogLog sketch. The first `bits` bits of a hash choose its register.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Sketch {
    pub bits: u32,
    signature: Signature,
}

impl Sketch {
    pub fn new(bits: u32) -> Self {
        Self { bits, signature: Signature::any(1, Volatility::Immutable) }
    }
}

impl AggregateUDFImpl for Sketch {
    fn name(&self) -> &str {
        "sketch"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(DataType::Binary)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> datafusion::error::Result<Box<dyn Accumulator>> {
        Ok(Box::new(Registers(vec![0; 1 << self.bits])))
    }
}

/// Each register holds the highest position of the first 1 bit in the remaining bits of its hashes.
#[derive(Debug)]
struct Registers(Vec<u8>);

impl Accumulator for Registers {
    fn update_batch(&mut self, values: &[ArrayRef]) -> datafusion::error::Result<()> {
        let bits = self.0.len().ilog2();
        for hash in values[0].as_primitive::<Int64Type>().iter().flatten().map(|hash| hash as u64) {
            let register = &mut self.0[(hash >> (64 - bits)) as usize];
            *register = (*register).max((hash << bits).leading_zeros().min(64 - bits) as u8 + 1);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> datafusion::error::Result<()> {
        for other in states[0].as_binary::<i32>().iter().flatten() {
            for (own, other) in self.0.iter_mut().zip(other) {
                *own = (*own).max(*other);
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> datafusion::error::Result<ScalarValue> {
        Ok(ScalarValue::Binary(Some(self.0.clone())))
    }

    fn state(&mut self) -> datafusion::error::Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        self.0.len()
    }
}
