//! Works out which of the session's plans can still be read after the current statement.

mod reads;

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use base::{Result, Sources, names};
use connector::ResourceId;
use datafusion::logical_expr::LogicalPlan;
pub use reads::Reads;
use reads::{OtherReads, STAND_IN};
use script::{ScriptReader, Statement, Step, Variables};
use sql::UserFunction;

use crate::session::Session;
use crate::snapshots::{LoadedTable, Need, Reloaded, Watched, loads_in};

/// The rest of a running script. It is read when it is first needed.
pub struct Outline {
    entries: Option<Vec<Entry>>,
    /// These loads were made before the script, and may be read again after it.
    inherited: Vec<Weak<LoadedTable>>,
}

struct Entry {
    /// The statement's [position](ScriptReader::position) in the script.
    position: usize,
    reads: Reads,
    /// The folded name that the statement is sure to give to a new table.
    replaces: Option<String>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The statement computes a table once for each mention, and it replaces the previous statement's result.
    Plain,
    /// The statement loads a stream, which computes the tables that it joins again for each micro-batch.
    Stream,
    Other,
}

impl Kind {
    fn of(step: &Step, session: &Session) -> Self {
        match step {
            Step::Statement(Statement::Load { source, .. }, _) if session.can_stream(source) => Self::Stream,
            Step::Statement(Statement::Call(_) | Statement::Run { .. } | Statement::Register { .. }, _) => Self::Other,
            Step::Statement(..) => Self::Plain,
            _ => Self::Other,
        }
    }
}

/// How the current statement itself affects later reads of the session's tables.
#[derive(Default)]
pub struct Current<'a> {
    /// The statement's result may be built on these tables.
    pub keeps: Reads,
    /// The statement gives this name to a new table.
    pub replaces: Option<&'a str>,
    /// Whether the previous statement's result can still be read after this one.
    pub keeps_last: bool,
}

impl Outline {
    /// Drops the entries. Call this when a variable has been computed or a branch chosen, since more is then known
    /// about the rest of the script.
    pub fn forget(&mut self) {
        self.entries = None;
    }
}

impl Session {
    /// Starts the outline of a script that is about to run.
    pub(crate) fn outline(&mut self) -> Result<Outline> {
        self.runner.is_for_stream = false;
        if !self.streams.is_in_batch {
            return Ok(Outline { entries: None, inherited: self.catalog.loads.clone() });
        }
        // Each micro-batch of a `custom` sink takes snapshots of its own.
        let reloaded = Reloaded::new(self.catalog.loads());
        let tables = self.catalog.tables.iter().filter_map(|(name, plan)| Some((name.to_owned(), plan?.clone())));
        for (name, plan) in tables.collect::<Vec<_>>() {
            self.catalog.tables.insert(&name, Some(reloaded.apply(plan)?));
        }
        self.catalog.loads = reloaded.loads().map(Arc::downgrade).collect();
        Ok(Outline { entries: None, inherited: Vec::new() })
    }

    /// Tells the runner which loaded tables can be read again after the current statement.
    pub(crate) fn mark_later_reads(
        &mut self,
        outline: &mut Outline,
        reader: &ScriptReader,
        current: Current,
    ) -> Result<()> {
        self.runner.watched.clear();
        let loads = self.catalog.open_loads();
        if loads.is_empty() {
            return Ok(());
        }
        let mut needed = Vec::new();
        let mut others = OtherReads::None;
        if self.is_last_script {
            let last = self.last.clone().filter(|_| current.keeps_last);
            let plans;
            (plans, others) = self.later_plans(outline, reader, current);
            for plan in plans.iter().chain(&last) {
                needed.extend(loads_in(plan)?);
            }
        }
        let watch = |load: Arc<LoadedTable>| {
            let is_inherited = outline.inherited.iter().any(|other| other.as_ptr() == Arc::as_ptr(&load));
            let need = match others {
                _ if !self.is_last_script || is_inherited => Need::BySession,
                _ if needed.iter().any(|other| Arc::ptr_eq(other, &load)) => Need::ByScript,
                OtherReads::Any => Need::ByScript,
                OtherReads::Possible => Need::Possible,
                OtherReads::None => Need::None,
            };
            Watched { load, need }
        };
        self.runner.watched = loads.into_iter().map(watch).collect();
        Ok(())
    }

    /// Freezes the tables of earlier scripts that a later one can read, since a stream's sink may change them.
    pub(crate) async fn before_streams(&mut self, outline: &Outline) -> Result<()> {
        if self.is_last_script {
            return Ok(());
        }
        let inherited = outline.inherited.iter().filter_map(Weak::upgrade).filter(|load| load.is_snapshot);
        self.runner.watched = inherited.map(|load| Watched { load, need: Need::BySession }).collect();
        self.runner.before_change(&ResourceId::everything()).await
    }

    /// Lists the plans that can run after the current statement, which is a `save`.
    pub(crate) fn plans_after_save(&mut self, outline: &mut Outline, reader: &ScriptReader) -> Vec<LogicalPlan> {
        let (mut plans, others) = self.later_plans(outline, reader, Current::default());
        let outlasts_script = !self.is_last_script || self.streams.is_in_batch || !self.catalog.inherited.is_empty();
        if outlasts_script || others != OtherReads::None {
            plans = self.catalog.tables.iter().filter_map(|(_, plan)| plan.cloned()).collect();
        }
        plans.extend(self.streams.waiting.iter().map(|waiting| waiting.job.table.clone()));
        plans
    }

    /// Whether the table that the current statement is about to name is sure to be computed at most once.
    /// A table that is built on it is judged separately, when that table is named.
    pub(crate) fn is_read_at_most_once(&mut self, table: &str, outline: &mut Outline, reader: &ScriptReader) -> bool {
        let table = names::fold(table);
        if !self.is_last_script
            || self.stream_name().is_some()
            || self.reads_of_functions().iter().any(|reads| reads.tables.contains(&table))
        {
            return false;
        }
        let later = self.later_entries(outline, reader);
        // Until a statement replaces it, the table is also the script's result and that of `!lastCommand`.
        let mut reads = usize::from(later.first().is_some_and(|next| next.kind != Kind::Plain));
        for entry in later {
            let mentions = entry.reads.tables.iter().filter(|name| **name == table).count();
            reads += mentions;
            if reads > 1 || entry.reads.others != OtherReads::None || (mentions > 0 && entry.kind != Kind::Plain) {
                return false;
            }
            if entry.replaces.as_ref() == Some(&table) {
                break;
            }
        }
        later.iter().all(|entry| entry.kind != Kind::Stream)
    }

    fn later_entries<'a>(&mut self, outline: &'a mut Outline, reader: &ScriptReader) -> &'a [Entry] {
        let entries = outline.entries.get_or_insert_with(|| {
            // Included files are added to the sources, whose positions the run must see in the same way.
            let mut sources = std::mem::take(&mut self.sources);
            let entries = self.read_ahead(reader, &mut sources);
            self.sources = sources;
            entries
        });
        &entries[entries.partition_point(|entry| entry.position <= reader.position())..]
    }

    fn reads_of_functions(&self) -> Vec<Reads> {
        let bodies = self.catalog.functions.iter().filter_map(|function| match function {
            UserFunction::Sql(function) => Some(&function.body),
            UserFunction::External(_) => None,
        });
        bodies.map(Reads::of_sql).collect()
    }

    /// Returns the tables that the rest of the script names before it replaces them, and whether it can read others.
    fn later_plans(
        &mut self,
        outline: &mut Outline,
        reader: &ScriptReader,
        current: Current,
    ) -> (Vec<LogicalPlan>, OtherReads) {
        let later = self.later_entries(outline, reader);
        let in_functions = if later.is_empty() { Vec::new() } else { self.reads_of_functions() };
        let mut named: HashSet<&String> = current.keeps.tables.iter().collect();
        let mut replaced: HashSet<_> = current.replaces.map(names::fold).into_iter().collect();
        let mut others = current.keeps.others;
        let steps = later.iter().map(|entry| (&entry.reads, &entry.replaces));
        for (reads, replaces) in in_functions.iter().map(|reads| (reads, &None)).chain(steps) {
            named.extend(reads.tables.iter().filter(|table| !replaced.contains(*table)));
            replaced.extend(replaces.clone());
            others = others.max(reads.others);
        }
        // The streams that have been saved so far start when the script has ended.
        if !self.streams.waiting.is_empty() {
            others = others.max(OtherReads::Possible);
        }
        (named.into_iter().filter_map(|name| self.catalog.tables.find(name).cloned()).collect(), others)
    }

    /// Reads the rest of the script, through every branch that may still be taken.
    fn read_ahead(&self, reader: &ScriptReader, sources: &mut Sources) -> Vec<Entry> {
        let mut ahead = reader.look_ahead();
        let mut variables = self.variables.clone();
        let mut entries = Vec::new();
        loop {
            let step = match ahead.next(&mut variables, sources) {
                Ok(Some(step)) => step,
                Ok(None) => return entries,
                // The run reports the error if it comes to that statement.
                Err(_) => break,
            };
            let kind = Kind::of(&step, self);
            let (reads, replaces) = self.effect_of(step, &variables);
            let replaces = replaces.filter(|_| !ahead.is_in_open_branch());
            entries.push(Entry { position: ahead.position(), reads, replaces, kind });
        }
        entries.push(Entry { position: usize::MAX, reads: Reads::ANY, replaces: None, kind: Kind::Other });
        entries
    }

    /// Says what a step reads, and which table's name it replaces.
    fn effect_of(&self, step: Step, variables: &Variables) -> (Reads, Option<String>) {
        match step {
            Step::Statement(statement, _) => {
                let replaces = match &statement {
                    Statement::Load { table, .. } => Some(table),
                    Statement::Select { table, .. } | Statement::Run { output: table, .. } => table.as_ref(),
                    _ => None,
                };
                (Reads::of(&statement, self), replaces.map(|name| names::fold(&name.text)))
            }
            Step::Unknown(text) => match script::read_again(&text, &variables.with_stand_in(STAND_IN)) {
                Ok(statement) => (Reads::of(&statement, self), None),
                Err(_) => (Reads::ANY, None),
            },
            Step::Condition(sql) => (Reads::of_sql(&sql), None),
            Step::Fork | Step::Backtrack | Step::Join => (Reads::default(), None),
        }
    }
}
