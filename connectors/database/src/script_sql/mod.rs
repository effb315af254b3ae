//! The SQL that a script writes for a server: conditions, `directQuery`, and the statements of `!jdbc`.
//!
//! It all passes through here. What variables supplied stays text, the session is put in the user's own SQL mode, and
//! no time loses its offset ([`offsets`]).

mod offsets;
mod tokens;

use base::{At, Result, Text};
pub use tokens::Tokens;

use crate::config::Product;
use crate::pool::Lease;
use crate::session::Author;
use crate::table::Column;

/// MariaDB drops the `order by` of a query in brackets that has no limit.
const NO_LIMIT: &str = "limit 18446744073709551615";

pub struct DirectQuery {
    pub sql: String,
    /// Whether it sorts or limits its rows, so that ranges of it would not add up to the same result.
    pub is_ordered: bool,
}

impl Lease {
    async fn script_text(&mut self, written: &Text) -> Result<Text> {
        self.expect_sql_of(Author::Script).await?;
        let sql = written.to_sql(self.quoting());
        let start = sql.len() - sql.trim_start().len();
        Ok(sql.slice(start..start + sql.trim().trim_end_matches(';').len()))
    }

    /// Readies a whole statement. The connection then expects the script's SQL.
    pub async fn statement(&mut self, written: &Text) -> Result<Text> {
        let sql = self.script_text(written).await?;
        self.check_statement(&sql).at(written.span())?;
        let tokens = Tokens::of(&sql, self.product(), self.quoting());
        self.keep_offsets(&tokens, None).await.at(written.span())?;
        Ok(sql)
    }

    /// Readies a condition on the `columns` of `from`, in brackets. The connection then expects the script's SQL.
    pub async fn condition(&mut self, written: &Text, from: &str, columns: &[Column]) -> Result<String> {
        let sql = self.script_text(written).await?;
        let tokens = Tokens::of(&sql, self.product(), self.quoting());
        let changes = self.keep_offsets(&tokens, Some((from, columns))).await.at(written.span())?;
        Ok(format!("({}\n)", tokens.changed(changes)))
    }

    /// Readies a query to stand in brackets. The connection then expects the script's SQL.
    pub async fn direct_query(&mut self, written: &Text) -> Result<DirectQuery> {
        let sql = self.statement(written).await?;
        let tokens = Tokens::of(&sql, self.product(), self.quoting());
        let mut end = tokens.count();
        let mut clauses = tokens.siblings_before(end);
        // The whole query may stand in brackets of its own.
        while clauses.is_empty() && end > 0 && tokens.is(end - 1, ")") {
            end -= 1;
            clauses = tokens.siblings_before(end);
            clauses.pop();
        }
        let order = clauses.iter().position(|at| tokens.is(*at, "order") && tokens.is(at + 1, "by"));
        let last_clauses = &clauses[..order.unwrap_or(clauses.len())];
        let has_limit = last_clauses.iter().any(|at| is_limit(&tokens, *at));
        let mut changes = Vec::new();
        if order.is_some() && !has_limit && self.product() == Product::MySql {
            let locking = last_clauses.iter().rfind(|at| tokens.is(**at, "for lock"));
            let last = locking.map_or(end, |at| *at) - 1;
            changes.push((last..last + 1, format!("{} {NO_LIMIT}", tokens.text(last))));
        }
        Ok(DirectQuery { sql: tokens.changed(changes), is_ordered: order.is_some() || has_limit })
    }
}

/// Tells whether the token starts a `limit`, `fetch` or `offset` clause, and is not a column such as `t.limit`.
fn is_limit(tokens: &Tokens, at: usize) -> bool {
    let has_count = tokens.text(at + 1).starts_with(|first: char| first.is_ascii_digit());
    !tokens.is(Tokens::before(at, 1), ".") && (tokens.is(at, "limit fetch") || (tokens.is(at, "offset") && has_count))
}
