//! How a program adds an extension.

use async_trait::async_trait;
use base::options::{Declared, Name, OptionSpec, Options};
use base::{Result, Span, Text};
use data::plan::Runner;
use datafusion::logical_expr::LogicalPlan;

use crate::catalog::Catalog;
use crate::snapshots::Snapshots;

/// One declaration gives an extension its options, its help and its three forms:
///
/// ```sql
/// run t as TopExt.`` where column="n" as out;      -- a new table
/// register TopExt.`t` as unused where column="n";  -- replaces t
/// !top t "n" -rows 3 named out;                    -- replaces t, unless named
/// ```
pub trait Extension: Send + Sync + 'static {
    /// See [`options!`](base::options!). A macro's second argument is the first of them.
    type Options: Declared + Send + Sync;

    const ABOUT: About;

    /// Whether the result's plan may read the input. If not, `apply` can read a database table without copying it.
    const KEEPS_INPUT: bool = true;

    /// Checks more than the options' types can, before any statement runs.
    fn check(_options: &Self::Options) -> Result<()> {
        Ok(())
    }

    /// Gives the result as a plan. Tables are lazy, so this should read no rows unless it must.
    fn apply(
        &self,
        input: LogicalPlan,
        options: &Self::Options,
        context: &Context,
    ) -> impl Future<Output = Result<LogicalPlan>> + Send;
}

#[derive(Clone, Copy, Debug)]
pub struct About {
    /// Such as `DistinctExt`.
    pub name: &'static str,
    /// Without its `!`.
    pub macro_name: &'static str,
    pub summary: &'static str,
    pub example: &'static str,
    pub subject: Subject,
}

/// What a macro's first argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The input, which the result replaces.
    Table,
    /// The extension's path, such as a table in a database.
    Path,
}

/// What an extension can reach.
pub struct Context<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) snapshots: &'a Snapshots,
    /// What stands between the backticks.
    pub path: &'a Text,
    /// The statement, for errors that only the rows can show.
    pub span: Option<Span>,
    /// The script is only being checked, so nothing may be changed.
    pub is_check: bool,
}

impl Context<'_> {
    pub fn table(&self, name: &Name) -> Result<LogicalPlan> {
        self.catalog.table_named(name)
    }

    pub fn runner(&self) -> &dyn Runner {
        self.snapshots
    }

    /// Plans Spark SQL in which `input` is the table of that name. Quote a user's names with [`base::names::quote`].
    pub fn query(&self, sql: &str, input: LogicalPlan) -> Result<LogicalPlan> {
        let mut catalog = self.catalog.clone();
        catalog.tables.insert("input", Some(input));
        sql::plan_query(&sql.into(), &catalog)
    }
}

/// An [`Extension`] without its types.
#[async_trait]
pub(crate) trait Registered: Send + Sync {
    fn about(&self) -> About;
    fn is_built_in(&self) -> bool;
    fn keeps_input(&self) -> bool;
    fn specs(&self) -> &'static [OptionSpec];
    fn check_options(&self, options: &Options) -> Result<()>;
    async fn invoke(&self, input: LogicalPlan, options: &Options, context: &Context<'_>) -> Result<LogicalPlan>;
}

pub(crate) struct Registration<E> {
    pub extension: E,
    pub is_built_in: bool,
}

#[async_trait]
impl<E: Extension> Registered for Registration<E> {
    fn about(&self) -> About {
        E::ABOUT
    }

    fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    fn keeps_input(&self) -> bool {
        // The built-in extensions that work on a path only give counts.
        E::KEEPS_INPUT && !(self.is_built_in && E::ABOUT.subject == Subject::Path)
    }

    fn specs(&self) -> &'static [OptionSpec] {
        E::Options::SPECS
    }

    fn check_options(&self, options: &Options) -> Result<()> {
        E::check(&E::Options::read_all(options)?)
    }

    async fn invoke(&self, input: LogicalPlan, options: &Options, context: &Context<'_>) -> Result<LogicalPlan> {
        self.extension.apply(input, &E::Options::read_all(options)?, context).await
    }
}
