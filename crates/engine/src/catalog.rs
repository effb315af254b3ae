//! What a script has given names to: tables, functions and connections.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use base::options::Name;
use base::time::Clock;
use base::{At, Error, Result, names};
use connector::Connection;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use sql::UserFunction;

use crate::snapshots::LoadedTable;

/// The sorts of thing that a statement can give a name to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameKind {
    Table,
    Connection,
    Function,
}

/// A name that a statement has defined, folded to lower case.
pub type Defined = (NameKind, String);

/// Maps names to values, ignoring case. In a check, a name may stand for something unknown, which is None.
#[derive(Clone)]
pub struct Named<T> {
    /// The entries are numbered in the order of their definition.
    entries: BTreeMap<u64, (String, Option<T>)>,
    numbers: HashMap<String, u64>,
}

impl<T: Clone> Named<T> {
    fn new() -> Self {
        Self { entries: BTreeMap::new(), numbers: HashMap::new() }
    }

    pub fn insert(&mut self, name: &str, value: Option<T>) {
        let number = self.entries.last_key_value().map_or(0, |(last, _)| last + 1);
        if let Some(old) = self.numbers.insert(names::fold(name), number) {
            self.entries.remove(&old);
        }
        self.entries.insert(number, (name.to_owned(), value));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&T>)> {
        self.entries.values().map(|(name, value)| (name.as_str(), value.as_ref()))
    }

    pub fn find(&self, name: &str) -> Option<&T> {
        self.entry(name)?.as_ref()
    }

    fn entry(&self, name: &str) -> Option<&Option<T>> {
        self.entries.get(self.numbers.get(&names::fold(name))?).map(|(_, value)| value)
    }

    fn get(&self, kind: &str, name: &str, is_complete: bool) -> Result<T> {
        match self.entry(name) {
            Some(Some(value)) => Ok(value.clone()),
            None if is_complete => Err(Error::unknown(kind, name, self.iter().map(|(name, _)| name))),
            _ => Err(Error::unchecked(format!("it needs the {kind} `{name}`, which could not be checked"))),
        }
    }
}

#[derive(Clone)]
pub struct Catalog {
    pub tables: Named<LogicalPlan>,
    pub connections: Named<Connection>,
    pub functions: Vec<UserFunction>,
    /// Every database table that was loaded. An entry lives for as long as a plan holds it, under whatever name.
    pub loads: Vec<Weak<LoadedTable>>,
    /// The names that this session's own statements have defined.
    pub defined: BTreeSet<Defined>,
    /// The names that a branch had from its parent session when it started.
    pub inherited: BTreeSet<Defined>,
    pub clock: Clock,
    /// This is false once a check has skipped a statement that may have defined anything.
    pub is_complete: bool,
}

impl Catalog {
    pub fn new(clock: Clock) -> Self {
        Self {
            tables: Named::new(),
            connections: Named::new(),
            functions: Vec::new(),
            loads: Vec::new(),
            defined: BTreeSet::new(),
            inherited: BTreeSet::new(),
            clock,
            is_complete: true,
        }
    }

    pub fn add_load(&mut self, load: &Arc<LoadedTable>) {
        self.loads.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(load));
        self.loads.push(Arc::downgrade(load));
    }

    pub fn loads(&self) -> impl Iterator<Item = Arc<LoadedTable>> {
        self.loads.iter().filter_map(Weak::upgrade)
    }

    /// Lists the snapshots whose rows still come from the server.
    pub fn open_loads(&self) -> Vec<Arc<LoadedTable>> {
        self.loads().filter(|load| load.is_snapshot && !load.is_frozen()).collect()
    }

    pub fn table_named(&self, name: &Name) -> Result<LogicalPlan> {
        sql::Catalog::table(self, &name.text).at(name.span)
    }

    pub fn connection(&self, name: &str) -> Result<Connection> {
        self.connections.get("connection", name, self.is_complete)
    }
}

impl sql::Catalog for Catalog {
    fn table(&self, name: &str) -> Result<LogicalPlan> {
        if name.eq_ignore_ascii_case("command") && self.tables.find(name).is_none() {
            return Ok(LogicalPlanBuilder::empty(true).build()?);
        }
        self.tables.get("table", name, self.is_complete)
    }

    fn functions(&self) -> &[UserFunction] {
        &self.functions
    }

    fn clock(&self) -> Clock {
        self.clock
    }
}

impl Catalog {
    /// Forgets all tables, since a statement that a check cannot read may have replaced any of them.
    pub fn forget_tables(&mut self) {
        (self.tables, self.is_complete) = (Named::new(), false);
    }

    /// Adds what a branch has defined. A table stays known only if it has the same columns either way.
    pub fn join(&mut self, branch: Self) {
        for (name, theirs) in branch.tables.entries.into_values() {
            let columns = |plan: &LogicalPlan| {
                plan.schema()
                    .fields()
                    .iter()
                    .map(|field| (field.name().clone(), types::name(field.data_type())))
                    .collect::<Vec<_>>()
            };
            let ours = self.tables.entry(&name).map(|ours| ours.as_ref().map(columns));
            self.tables.insert(&name, theirs.filter(|theirs| ours.is_none_or(|ours| ours == Some(columns(theirs)))));
        }
        for (name, database) in branch.connections.entries.into_values() {
            self.connections.insert(&name, database);
        }
        self.functions.extend(branch.functions);
        self.is_complete &= branch.is_complete;
    }
}
