//! The `over` clause.

use base::{Error, Result, bail, names};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, lit};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowSpec, WindowType};

use super::scope::Scope;
use super::{Binder, unsupported};
use crate::functions::Frame;
use crate::operators::DURATION;
use crate::value::{Site, Value};

impl Binder<'_> {
    pub(super) fn frame(
        &mut self,
        over: &WindowType,
        needs_order: bool,
        site: Site,
        scope: &mut Scope,
    ) -> Result<Frame> {
        let spec: &WindowSpec = match over {
            WindowType::WindowSpec(spec @ WindowSpec { window_name: None, .. }) => spec,
            WindowType::WindowSpec(_) => return unsupported("adding to a named window"),
            WindowType::NamedWindow(name) => {
                match scope.named_windows.iter().find(|known| names::same(&known.0.value, &name.value)) {
                    Some(ast::NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(spec))) => spec,
                    _ => {
                        return Err(Error::unknown(
                            "window",
                            &name.value,
                            scope.named_windows.iter().map(|known| &known.0.value),
                        ));
                    }
                }
            }
        };
        let partition_by =
            self.expressions(&spec.partition_by, scope)?.into_iter().map(|key| site.comparable(key).expr).collect();
        let mut keys = self.expressions(spec.order_by.iter().map(|key| &key.expr), scope)?;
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
                    let distance = self.expressions(distance.as_deref(), &mut Scope::default())?.pop();
                    let distance = distance
                        .map_or(Ok(ScalarValue::UInt64(None)), |distance| site.distance(distance, units, &mut keys))?;
                    let is_before = matches!(bound, ast::WindowFrameBound::Preceding(_));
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
    /// How far a frame reaches. For a range, the one key and the distance become plain numbers of one type.
    fn distance(&self, distance: Value, units: WindowFrameUnits, keys: &mut [Value]) -> Result<ScalarValue> {
        let distance = match (units, keys) {
            (WindowFrameUnits::Rows, _) => self.coerce(distance, &DataType::UInt64)?,
            (_, [key]) if matches!(distance.data_type, DataType::Duration(_)) => {
                if key.data_type != DataType::Int64 {
                    *key = self.retype(self.coerce(key.clone(), &data::types::TIMESTAMP)?, DataType::Int64);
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
                self.coerce(distance, &key.data_type)?
            }
            _ => bail!("a range with a distance needs one key in `order by`"),
        };
        match distance.literal().filter(|literal| literal.data_type().is_numeric() && !literal.is_null()) {
            Some(literal) => Ok(literal.clone()),
            None => bail!("a frame's distance must be a constant number, or an interval of days or less"),
        }
    }
}
