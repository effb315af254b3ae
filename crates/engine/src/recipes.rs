//! Keeps the statements behind a stream's tables. They are planned again for each micro-batch, so that `now()`,
//! `${today}` and joined database tables are those of that moment.

use std::collections::HashMap;
use std::sync::Arc;

use base::{Text, names};
use script::Variables;

use crate::catalog::Catalog;

/// Maps a table's folded name to its recipe. A table without a recipe keeps its first plan.
#[derive(Clone, Default)]
pub struct Recipes(pub HashMap<String, Arc<Recipe>>);

/// A statement, with the variables and the catalog that it ran with.
pub struct Recipe {
    pub written: Text,
    pub variables: Variables,
    pub catalog: Catalog,
    /// The recipes of the tables that the statement mentions.
    pub needs: Recipes,
}

impl Recipes {
    pub fn define(&mut self, table: &str, recipe: Option<Recipe>) {
        self.0.remove(&names::fold(table));
        if let Some(recipe) = recipe {
            self.0.insert(names::fold(table), Arc::new(recipe));
        }
    }
}
