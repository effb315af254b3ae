//! Plans a stream's tables again for each micro-batch, so that `now()`, `${today}` and joined database tables
//! are those of that moment.

use std::collections::HashMap;
use std::sync::Arc;

use base::options::Name;
use base::time::{Clock, Moment};
use base::{At, Result, Text, error, names};
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use script::Variables;

use crate::Session;
use crate::catalog::Catalog;
use crate::statements::Action;
use crate::survey::mentions;

/// By the folded name of the table. One that is not here stays as it was first planned.
#[derive(Clone, Default)]
pub struct Recipes(HashMap<String, Arc<Recipe>>);

/// A statement, with all that it saw.
pub struct Recipe {
    written: Text,
    variables: Variables,
    catalog: Catalog,
    needs: Recipes,
}

type Planned = Vec<(Arc<Recipe>, LogicalPlan)>;

impl Recipes {
    pub fn define(&mut self, table: &str, recipe: Option<Recipe>) {
        self.0.remove(&names::fold(table));
        self.0.extend(recipe.map(|recipe| (names::fold(table), Arc::new(recipe))));
    }
}

impl Session {
    /// For a statement that is about to be performed, as it was `written` and with its variables `filled` in.
    pub(crate) fn recipe(&self, action: &Action, written: &Text, filled: &Text) -> Option<Recipe> {
        self.stream_name().filter(|_| action.can_be_repeated(&self.catalog))?;
        let (text, mut needs) =
            (names::fold(action.text_that_reads_tables().unwrap_or(filled)), self.streams.recipes.clone());
        needs.0.retain(|table, _| mentions(&text, table));
        Some(Recipe {
            written: written.clone(),
            variables: self.variables.clone(),
            catalog: self.catalog.clone(),
            needs,
        })
    }

    pub(super) async fn plan_again(&self, table: &Name, time: Option<Moment>) -> Result<(LogicalPlan, Clock)> {
        let (mut session, now) = (self.fork(), time.or(self.now).unwrap_or_else(Moment::now));
        let plan = match self.streams.recipes.0.get(&names::fold(&table.text)) {
            Some(recipe) => session.follow(recipe, now, &mut Planned::new()).await?,
            None => self.catalog.table_named(table)?,
        };
        Ok((plan, now.instant(&self.catalog.clock.timezone())))
    }

    fn follow<'a>(
        &'a mut self,
        recipe: &'a Arc<Recipe>,
        now: Moment,
        planned: &'a mut Planned,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        async move {
            if let Some((_, plan)) = planned.iter().find(|(known, _)| Arc::ptr_eq(known, recipe)) {
                return Ok(plan.clone());
            }
            let mut catalog = recipe.catalog.clone();
            for (table, needed) in &recipe.needs.0 {
                catalog.tables.insert(table, Some(self.follow(needed, now, planned).await?));
            }
            (self.catalog, self.variables) = (catalog, recipe.variables.clone());
            self.variables.set_time(now);
            self.set_clock(&self.variables.clone())?;
            let (span, statement) = (recipe.written.span(), script::read_again(&recipe.written, &self.variables));
            let action = statement.and_then(|statement| Action::new(statement, self)).at(span)?;
            self.perform(action, span).await.at(span)?;
            let plan = self.last.take().ok_or_else(|| error!("the statement gave no table").at(span))?;
            planned.push((recipe.clone(), plan.clone()));
            Ok(plan)
        }
        .boxed()
    }
}
