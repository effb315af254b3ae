//! Finds the tables that a piece of SQL names, without needing them to exist.

use std::ops::ControlFlow;

use base::{Result, Text};
use datafusion::sql::sqlparser::ast::{Visit, visit_relations};

use crate::parse;

/// Lists the table names in a query, an expression or a select list, at any depth. The names of common tables are
/// among them, and the tables that only a called function reads are not.
pub fn tables_named(sql: &Text) -> Result<Vec<String>> {
    match parse::query(sql) {
        Ok(query) => Ok(relations(&query)),
        Err(_) => Ok(relations(&parse::select_list(sql)?)),
    }
}

fn relations(tree: &impl Visit) -> Vec<String> {
    let mut names = Vec::new();
    _ = visit_relations(tree, |name| {
        names.extend(name.0.last().and_then(|part| part.as_ident()).map(|ident| ident.value.clone()));
        ControlFlow::<()>::Continue(())
    });
    names
}
