//! Times with an offset, such as `'2024-01-06 08:00:00+08:00'`, in a script's own SQL.
//!
//! A variable that holds an instant is spelt so. MariaDB and MySQL before 8.0.19 drop the offset, SQLite compares the
//! text, and PostgreSQL drops it for a column without a zone. Each would then choose the wrong rows without an error.
//! Where a condition compares such a time with a column of instants, it is spelt in a way that the server does read.
//! Wherever else the offset would be lost, it is an error.

use std::ops::Range;

use base::time::Moment;
use base::{Error, Result, error, names};
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::DataType;

use super::Tokens;
use crate::config::Product;
use crate::dialect::cell;
use crate::pool::Lease;
use crate::table::Column;

const COMPARISONS: &str = "= <> != < <= > >= <=> ==";
const SQLITE_TIME_FUNCTIONS: &str = "date datetime julianday strftime time timediff unixepoch";
const POSTGRES_TYPES_WITHOUT_ZONE: [&str; 3] = ["date", "time without time zone", "timestamp without time zone"];
/// No zone has changed its offset by more than this many seconds, except across the date line.
const LONGEST_CLOCK_CHANGE: i64 = 3 * 3600;

/// A list of edits, each a range of tokens with the SQL that replaces it.
type Changes = Vec<(Range<usize>, String)>;

/// A column that is compared with literals.
struct Comparison<'a> {
    column: &'a Column,
    /// The tokens of the column's name.
    name: Range<usize>,
    /// The positions of the literals.
    operands: Vec<usize>,
}

impl Lease {
    /// Returns the changes that keep each offset. `table` is what a condition is about: its SQL and its columns.
    pub(super) async fn keep_offsets(
        &mut self,
        tokens: &Tokens<'_>,
        table: Option<(&str, &[Column])>,
    ) -> Result<Changes> {
        let times: Vec<_> = (0..tokens.count()).filter(|at| instant(tokens, *at).is_some()).collect();
        if times.is_empty() {
            return Ok(Changes::new());
        }
        if self.product() == Product::Postgres {
            self.check_postgres_types(tokens, &times, table.map(|(from, _)| from)).await?;
            return Ok(Changes::new());
        }
        let mut changes = Changes::new();
        for at in times {
            match table.and_then(|(_, columns)| Comparison::around(tokens, at, columns)) {
                Some(comparison) if types::is_text(&comparison.column.data_type) => {}
                Some(comparison) if matches!(comparison.column.data_type, DataType::Timestamp(_, Some(_))) => {
                    changes.extend(self.compare_instants(tokens, at, &comparison).await?);
                }
                _ if self.keeps_offset(tokens, at) => {}
                Some(comparison) if comparison.column.data_type.is_temporal() => {
                    return Err(without_zone(tokens, at, &format!("the column `{}`", comparison.column.name)));
                }
                _ => return Err(self.ignored(tokens, at)),
            }
        }
        Ok(changes)
    }

    /// Tells whether MySQL or SQLite handles the offset of the time at `at` safely, whatever column it meets.
    fn keeps_offset(&self, tokens: &Tokens, at: usize) -> bool {
        // A strict MariaDB refuses to store such a text as a time, and SQLite stores it with its offset.
        if is_stored(tokens, at) || (tokens.is(at + 1, "as") && tokens.is(at + 2, "char text binary")) {
            return true;
        }
        if self.product() == Product::Sqlite {
            let bracket = tokens.open_brackets(at).first().copied();
            return bracket.is_some_and(|bracket| tokens.is(Tokens::before(bracket, 1), SQLITE_TIME_FUNCTIONS));
        }
        let ending = inside(tokens.text(at)).as_bytes().last_chunk();
        self.reads_offsets() && matches!(ending, Some([b'0'..=b'9', b'+' | b'-', _, _, b':', _, _]))
    }

    /// Returns the error for a time whose offset the database would ignore.
    fn ignored(&self, tokens: &Tokens, at: usize) -> Error {
        let own_way = match self.product() {
            Product::Sqlite => "put both sides in unixepoch(…, 'subsec')",
            _ => "write convert_tz('TIME', 'OFFSET', @@time_zone)",
        };
        error!("this database would ignore the offset of {}", tokens.text(at)).hint(format!(
            "compare it straight with a column of instants in `condition`, or {own_way}; \
             if it is meant as text, write cast(… as char)"
        ))
    }

    /// Rewrites a comparison of a column of instants with the time at `at`, so that the server sees the right instant.
    async fn compare_instants(&mut self, tokens: &Tokens<'_>, at: usize, found: &Comparison<'_>) -> Result<Changes> {
        let Some(time) = instant(tokens, at) else { return Ok(Changes::new()) };
        let is_sqlite = self.product() == Product::Sqlite;
        // Tailrace saves an instant to a `datetime` as its time in UTC.
        if !is_sqlite && !found.column.sql_type.starts_with("timestamp") {
            return Ok(vec![(at..at + 1, format!("'{}'", time.format("%F %T%.6f")))]);
        }
        let times: Vec<_> = found.operands.iter().map(|at| instant(tokens, *at)).collect();
        // A time in the session's zone can use an index, but is not exact near an hour that the zone repeats.
        if !is_sqlite && self.is_far_from_clock_changes(times.iter().flatten()).await? {
            return Ok(vec![(at..at + 1, format!("from_unixtime({})", time.format("%s%.6f")))]);
        }
        let name = tokens.rewritten(found.name.clone(), Vec::new());
        let micros = if is_sqlite {
            let fraction = format!("iif(substr({name}, 20, 1) = '.', cast(substr({name}, 20, 7) as real), 0)");
            format!("(unixepoch({name}, 'auto') * 1000000 + cast(round({fraction} * 1000000) as integer))")
        } else {
            format!("(unix_timestamp({name}) * 1000000)")
        };
        let mut changes = vec![(found.name.clone(), micros)];
        for (operand, time) in found.operands.iter().zip(times) {
            let is_alone = !tokens.is(operand + 1, "+ - |") && !tokens.is(Tokens::before(*operand, 1), "+ - |");
            let time = time.filter(|_| is_alone).ok_or_else(|| self.ignored(tokens, at))?;
            changes.push((*operand..operand + 1, time.timestamp_micros().to_string()));
        }
        Ok(changes)
    }

    async fn is_far_from_clock_changes(&mut self, times: impl Iterator<Item = &DateTime<Utc>>) -> Result<bool> {
        let is_even = |time: &DateTime<Utc>| {
            let before = time.timestamp() - LONGEST_CLOCK_CHANGE;
            let after = time.timestamp() + LONGEST_CLOCK_CHANGE;
            format!("timestampdiff(second, from_unixtime({before}), from_unixtime({after})) = {}", after - before)
        };
        let sql = format!("select {}", times.map(is_even).collect::<Vec<_>>().join(" and "));
        Ok(cell(&self.query(&sql).await?.pop().unwrap_or_default(), 0) == "1")
    }

    /// Asks PostgreSQL which type it would give each of the `times`, by preparing the SQL with parameters for them.
    async fn check_postgres_types(&mut self, tokens: &Tokens<'_>, times: &[usize], from: Option<&str>) -> Result<()> {
        for statement in tokens.statements() {
            let mut asked = Vec::new();
            for &at in times.iter().filter(|at| statement.contains(at)) {
                let is_type = |steps, words| tokens.is(Tokens::before(at, steps), words);
                if is_type(1, "date timestamp") || (is_type(1, "zone") && is_type(3, "without")) {
                    return Err(without_zone(tokens, at, "its type"));
                }
                // An author who stores a time of their own gets what `psql` would do.
                let is_written = tokens.sql.is_active(tokens.ranges[at].start + 1, tokens.ranges[at].start);
                if !(is_type(1, "timestamptz zone") || (is_written && is_stored(tokens, at))) {
                    asked.push(at);
                }
            }
            let parameters = asked.iter().zip(1..).map(|(at, number)| (*at..at + 1, format!("${number}"))).collect();
            let is_start = |at: &usize| tokens.is(*at, "delete insert merge select update values with");
            let sql = match (from, statement.clone().find(is_start)) {
                _ if asked.is_empty() => continue,
                (Some(from), _) => format!("select 1 from {from} where {}", tokens.rewritten(statement, parameters)),
                (None, Some(start)) if start < asked[0] => {
                    let start = tokens.open_brackets(start).pop().unwrap_or(start);
                    tokens.rewritten(start..statement.end, parameters)
                }
                (None, _) => continue,
            };
            let types = self.parameter_types(&sql).await?.unwrap_or_default();
            let mut typed = asked.iter().zip(&types);
            if let Some((at, kind)) = typed.find(|(_, kind)| POSTGRES_TYPES_WITHOUT_ZONE.contains(&kind.as_str())) {
                return Err(without_zone(tokens, *at, &format!("the {kind} that it meets")));
            }
        }
        Ok(())
    }
}

fn without_zone(tokens: &Tokens, at: usize, what: &str) -> Error {
    error!("the offset of {} would be ignored, since {what} has no zone", tokens.text(at)).hint(
        "give a time without an offset, in the zone of the stored times; \
         compute such a variable with date_format(…, 'yyyy-MM-dd HH:mm:ss.SSSSSS')",
    )
}

/// Strips a token's quotes, if it has any.
fn inside(token: &str) -> &str {
    token.trim_matches(['\'', '"', '`'])
}

/// Reads the token at `at` as a time with an offset.
fn instant(tokens: &Tokens, at: usize) -> Option<DateTime<Utc>> {
    let literal = tokens.text(at);
    if !literal.starts_with(['\'', '"']) {
        return None;
    }
    Some(Moment::parse(inside(literal)).filter(|moment| moment.offset.is_some())?.instant(&Utc))
}

/// Tells whether the literal at `at` is a whole value in `values (…)`, in `set column = …`, or of a `default`.
fn is_stored(tokens: &Tokens, at: usize) -> bool {
    let is_in_clause = |at: usize, clause: &str| {
        let is_keyword = |at: &usize| tokens.is(*at, "case having on select set update value values when where");
        tokens.siblings_before(at).into_iter().find(is_keyword).is_some_and(|keyword| tokens.is(keyword, clause))
    };
    let previous = Tokens::before(at, 1);
    if tokens.is(previous, "=") {
        let is_column = !tokens.is(Tokens::before(at, 3), "@") && !tokens.is(Tokens::before(at, 3), "=");
        return is_column && is_in_clause(at, "set update");
    }
    let is_row = |bracket: &usize| {
        tokens.is(Tokens::before(*bracket, 1), "value values ,") && is_in_clause(*bracket, "value values")
    };
    let is_whole = tokens.is(previous, "( ,") && tokens.is(at + 1, ", )");
    tokens.is(previous, "default") || (is_whole && tokens.siblings_before(at).last().is_some_and(is_row))
}

impl<'a> Comparison<'a> {
    /// Finds the column that the literal at `at` is compared with: by a sign, by `between` or by `in`.
    fn around(tokens: &Tokens, at: usize, columns: &'a [Column]) -> Option<Self> {
        let brackets = tokens.open_brackets(at);
        // In a subquery, a name may be another table's.
        if brackets.iter().any(|bracket| tokens.is(bracket + 1, "select with")) {
            return None;
        }
        let before = |steps| Tokens::before(at, steps);
        let list = brackets.first().filter(|bracket| tokens.is(Tokens::before(**bracket, 1), "in"));
        let (operator, operands) = if tokens.is(before(1), COMPARISONS) {
            (before(1), vec![at])
        } else if tokens.is(before(1), "between") {
            (before(1), vec![at, at + 2])
        } else if tokens.is(before(1), "and") && tokens.is(before(3), "between") {
            (before(3), vec![before(2), at])
        } else if tokens.is(at + 1, COMPARISONS) {
            let last = if tokens.is(at + 3, ".") { at + 4 } else { at + 2 };
            return Self::of(tokens, last, vec![at], columns);
        } else {
            let list = *list?;
            let items = (list + 1..tokens.count()).take_while(|item| !tokens.is(*item, ")"));
            (list - 1, items.filter(|item| !tokens.is(*item, ",")).collect())
        };
        let is_negated = tokens.is(Tokens::before(operator, 1), "not");
        Self::of(tokens, Tokens::before(operator, 1 + usize::from(is_negated)), operands, columns)
    }

    /// Builds a comparison with the column whose name ends at the token `last`. Returns None if there is no such
    /// column, or if it is a part of a larger expression.
    fn of(tokens: &Tokens, last: usize, operands: Vec<usize>, columns: &'a [Column]) -> Option<Self> {
        let column = columns.iter().find(|column| names::same(&column.name, inside(tokens.text(last))))?;
        let mut first = last;
        while first >= 2 && tokens.is(first - 1, ".") {
            first -= 2;
        }
        let is_alone = !tokens.is(Tokens::before(first, 1), "+ - * / |") && !tokens.is(last + 1, "+ - * / | (");
        is_alone.then_some(Self { column, name: first..last + 1, operands })
    }
}
