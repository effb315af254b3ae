//! Finds whether a column's dates start with the day, the month or a short year.

use base::time::{DateFields, DateOrder, Moment, WrittenDate};
use base::{Error, Result, error, names};

use super::Spelling;
use super::survey::{join_all, keep_first};

const ORDERS: [DateOrder; 3] = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];

/// The dates that are three numbers, with the year last or short.
#[derive(Clone, Debug, Default)]
pub struct Dates {
    /// What the dates spell in each of [`ORDERS`], which is `Text` if that order does not fit.
    by_order: [Spelling; 3],
    /// The first date that was added.
    example: Option<String>,
    /// The first date whose day and month could be swapped.
    ambiguous: Option<String>,
    /// The minimum and maximum of the dates' first numbers, of their last numbers, and of their separators.
    ranges: Option<[(u32, u32); 3]>,
}

impl Dates {
    /// Adds `text` and returns one of its readings, if it is a date in some order.
    pub fn add(&mut self, text: &str) -> Option<Moment> {
        let written = WrittenDate::parse(text)?;
        let DateFields::Numbers { numbers: [first, _, last], separator } = written.fields else { return None };
        let moments = ORDERS.map(|order| written.moment(Some(order)));
        let any = moments.into_iter().flatten().next()?;
        join_all(&mut self.by_order, moments.map(|moment| moment.as_ref().map_or(Spelling::Text, Spelling::of_moment)));
        keep_first(&mut self.example, text);
        if matches!(moments, [Some(day_first), Some(month_first), _] if day_first != month_first) {
            keep_first(&mut self.ambiguous, text);
        }
        self.widen([first.value, last.value, separator.into()].map(|value| (value, value)));
        Some(any)
    }

    pub fn merge(&mut self, other: Self) {
        join_all(&mut self.by_order, other.by_order);
        self.example = self.example.take().or(other.example);
        self.ambiguous = self.ambiguous.take().or(other.ambiguous);
        if let Some(ranges) = other.ranges {
            self.widen(ranges);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.example.is_none()
    }

    pub fn spelling(&self, order: DateOrder) -> Spelling {
        self.by_order[order as usize]
    }

    fn widen(&mut self, ranges: [(u32, u32); 3]) {
        for (own, (min, max)) in self.ranges.get_or_insert(ranges).iter_mut().zip(ranges) {
            *own = (own.0.min(min), own.1.max(max));
        }
    }

    /// Returns the order that fits all the dates, or None if there are no dates. It is an error if the order is in
    /// doubt.
    pub fn order(&self) -> Result<Option<DateOrder>> {
        let (Some([first, last, separators]), Some(example)) = (self.ranges, &self.example) else { return Ok(None) };
        let refuse = |example: &str, what: &str| {
            error!("dates such as {} {what}", names::shown(example))
                .hint(r#"give `dateFormat`, such as dateFormat="dd/MM/yyyy" or dateFormat="MM/dd/yyyy""#)
        };
        let [day_first, month_first, year_first] = self.by_order.map(|spelling| spelling != Spelling::Text);
        // Most dates with short years also fit year first, which is seldom meant. It is taken seriously only if it
        // would put the dates into fewer years, or the same number of earlier ones.
        let is_likely_year = (first.1 - first.0, first.1) < (last.1 - last.0, last.1);
        match (day_first, month_first, &self.ambiguous) {
            (false, false, _) if year_first => Ok(Some(DateOrder::Ymd)),
            (false, false, _) => Err(Self::mixed(example)),
            // Values with another separator come from another source, and say nothing about these.
            (.., Some(_)) if separators.0 != separators.1 => Err(Self::mixed(example)),
            (true, true, Some(example)) => Err(refuse(example, "can be read day first or month first")),
            _ if year_first && is_likely_year => Err(refuse(example, "can be read year first or year last")),
            (true, ..) => Ok(Some(DateOrder::Dmy)),
            _ => Ok(Some(DateOrder::Mdy)),
        }
    }

    fn mixed(example: &str) -> Error {
        error!("the dates are spelt in several ways, such as {}", names::shown(example))
            .hint("load each source with its own `dateFormat`, or convert the dates with to_date")
    }
}
