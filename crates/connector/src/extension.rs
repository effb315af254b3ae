//! How a program adds an extension.

use std::sync::Arc;

use async_trait::async_trait;
use base::Result;
use base::options::{Declared, OptionSpec, Options};
use datafusion::logical_expr::LogicalPlan;

use crate::context::Context;

/// An operation on a table that scripts call by name. Sessions and threads share one value of it, and it must change
/// nothing when [`Context::is_check`] is set.
///
/// One declaration gives an extension its options, its help and its three forms:
///
/// ```sql
/// run t as TopExt.`` where column="n" as out;      -- a new table
/// register TopExt.`t` as unused where column="n";  -- replaces t
/// !top t "n" -rows 3 named out;                    -- replaces t, unless named
/// ```
pub trait Extension: Send + Sync + 'static {
    /// The options, declared with [`options!`](base::options!). The first one is the macro's second argument.
    type Options: Declared + Send + Sync;

    const ABOUT: About;

    /// Whether the result's plan may read the input. If not, `apply` can read a database table without copying it.
    const KEEPS_INPUT: bool = true;

    /// Checks more than the options' types can, before any statement runs.
    fn check(_options: &Self::Options) -> Result<()> {
        Ok(())
    }

    /// Returns the result as a plan. Tables are lazy, so this should read no rows unless it must.
    fn apply(
        &self,
        input: LogicalPlan,
        options: &Self::Options,
        context: &Context,
    ) -> impl Future<Output = Result<LogicalPlan>> + Send;
}

/// An extension's names and help.
#[derive(Clone, Copy, Debug)]
pub struct About {
    /// The name that `run` and `register` use, such as `DistinctExt`.
    pub name: &'static str,
    /// The macro's name, without its `!`.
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

/// An [`Extension`] with its types erased, so that one list can hold them all. [`Registration`] implements it.
#[async_trait]
pub trait Registered: Send + Sync {
    fn about(&self) -> About;
    fn is_built_in(&self) -> bool;
    fn keeps_input(&self) -> bool;
    fn specs(&self) -> &'static [OptionSpec];
    fn check_options(&self, options: &Options) -> Result<()>;
    async fn invoke(&self, input: LogicalPlan, options: &Options, context: &Context<'_>) -> Result<LogicalPlan>;
}

/// Wraps an [`Extension`] as a [`Registered`].
pub struct Registration<E> {
    extension: E,
    is_built_in: bool,
}

impl<E: Extension> Registration<E> {
    /// Registers a program's own extension. The engine assumes that it may read any table, and change any storage at
    /// its path.
    pub fn of_program(extension: E) -> Arc<dyn Registered> {
        Arc::new(Self { extension, is_built_in: false })
    }

    /// Registers an extension that reads only the tables that its statement names, and calls
    /// [`Host::before_change`](crate::Host::before_change) before it changes anything.
    pub fn built_in(extension: E) -> Arc<dyn Registered> {
        Arc::new(Self { extension, is_built_in: true })
    }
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
