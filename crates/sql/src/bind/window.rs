//! The `over` clause.

use base::{Error, Result, bail, names};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, lit};
use datafusion::sql::sqlparser::ast::{self, NamedWindowDefinition, NamedWindowExpr, WindowSpec, WindowType};

use super::scope::Scope;
use super::{Binder, unsupported};
use crate::functions::Frame;
use crate::operators::{Arithmetic, DURATION};
use crate::value::{Site, Value};

/// Follows a window's name, which may stand for another name.
fn specification<'a>(over: &'a WindowType, named: &'a [NamedWindowDefinition]) -> Result<&'a WindowSpec> {
    let mut name = match over {
        WindowType::WindowSpec(spec @ WindowSpec { window_name: None, .. }) => return Ok(spec),
        WindowType::WindowSpec(WindowSpec { window_name: Some(name), partition_by, order_by, window_frame: None })
            if partition_by.is_empty() && order_by.is_empty() =>
        {
            name
        }
        WindowType::WindowSpec(_) => return unsupported("adding to a named window"),
        WindowType::NamedWindow(name) => name,
    };
    for _ in 0..2 {
        match named.iter().find(|known| names::same(&known.0.value, &name.value)).map(|known| &known.1) {
            Some(NamedWindowExpr::WindowSpec(spec)) if spec.window_name.is_none() => return Ok(spec),
            Some(NamedWindowExpr::NamedWindow(other)) => name = other,
            Some(_) => return unsupported("adding to a named window"),
            None => return Err(Error::unknown("window", &name.value, named.iter().map(|known| &known.0.value))),
        }
    }
    bail!("the window `{name}` is reached through more than one other name")
}

impl Binder<'_> {
    pub(super) fn frame(
        &mut self,
        over: &WindowType,
        needs_order: bool,
        site: Site,
        scope: &mut Scope,
    ) -> Result<Frame> {
        let spec = specification(over, scope.named_windows)?;
        let partition_by = self.expressions(&spec.partition_by, scope)?;
        let mut keys = self.expressions(spec.order_by.iter().map(|key| &key.expr), scope)?;
        // A window evaluates its keys once to sort, and again to find the frames.
        for key in partition_by.iter().chain(&keys) {
            scope.shared.offer(key);
        }
        let partition_by = partition_by.into_iter().map(|key| site.comparable(key).expr).collect();
        if needs_order && keys.is_empty() {
            bail!("this function's window needs `order by`");
        }
        let bounds = match &spec.window_frame {
            None => WindowFrame::new((!keys.is_empty()).then_some(false)),
            Some(ast::WindowFrame { units, start_bound, end_bound }) => {
                let units = match units {
                    ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
                    ast::WindowFrameUnits::Range => WindowFrameUnits::Range,
                    ast::WindowFrameUnits::Groups => return unsupported("a frame of `groups`"),
                };
                let mut bound = |bound: &ast::WindowFrameBound| {
                    let (ast::WindowFrameBound::Preceding(distance) | ast::WindowFrameBound::Following(distance)) =
                        bound
                    else {
                        return Ok(WindowFrameBound::CurrentRow);
                    };
                    let is_before = matches!(bound, ast::WindowFrameBound::Preceding(_));
                    let descends = spec.order_by.first().is_some_and(|key| key.options.asc == Some(false));
                    let toward = if is_before == descends { Arithmetic::Add } else { Arithmetic::Subtract };
                    let distance = match self.expressions(distance.as_deref(), &mut Scope::default())?.pop() {
                        Some(distance) => site.distance(distance.folded(), toward, units, &mut keys)?,
                        None => ScalarValue::UInt64(None),
                    };
                    Ok::<_, Error>(if is_before {
                        WindowFrameBound::Preceding(distance)
                    } else {
                        WindowFrameBound::Following(distance)
                    })
                };
                WindowFrame::new_bounds(
                    units,
                    bound(start_bound)?,
                    bound(end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow))?,
                )
            }
        };
        let mut order_by: Vec<_> =
            keys.into_iter().zip(&spec.order_by).map(|(key, written)| site.sort_key(key, &written.options)).collect();
        if order_by.is_empty() && bounds.units == WindowFrameUnits::Range {
            order_by.push(SortExpr::new(lit(1u64), true, false));
        }
        Ok(Frame { partition_by, order_by, bounds })
    }
}

impl Site {
    /// Returns the offset of a frame's bound. For a range, the sort key and the offset become plain numbers of one
    /// type.
    fn distance(
        &self,
        distance: Value,
        toward: Arithmetic,
        units: WindowFrameUnits,
        keys: &mut [Value],
    ) -> Result<ScalarValue> {
        let distance = match (units, keys) {
            (WindowFrameUnits::Rows, _) => self.coerce(distance, &DataType::UInt64)?,
            (_, [key]) if matches!(distance.data_type, DataType::Duration(_)) => {
                if key.data_type != DataType::Int64 {
                    *key = self.retype(self.coerce(key.clone(), &types::TIMESTAMP)?, DataType::Int64);
                }
                self.cast(distance, &DURATION)?
                    .literal()
                    .map_or(Ok(ScalarValue::Null), |micros| micros.cast_to(&DataType::Int64))?
                    .into()
            }
            (_, [key]) => {
                if key.data_type == DataType::Date32 {
                    *key = self.retype(key.clone(), DataType::Int32);
                }
                let distance = self.coerce(distance, &key.data_type)?;
                if key.data_type.is_integer() {
                    // A bound that overflows is an error.
                    let bound = self.arithmetic(key.clone(), toward, distance.clone())?;
                    *key = self.choose(vec![(bound.expr.is_not_null(), key.clone())], Value::null())?;
                }
                distance
            }
            _ => bail!("a range with a distance needs one key in `order by`"),
        };
        match distance.literal().filter(|literal| literal.data_type().is_numeric() && !literal.is_null()) {
            Some(literal) => Ok(literal.clone()),
            None => bail!("a frame's distance must be a constant number, or an interval of days or less"),
        }
    }
}
