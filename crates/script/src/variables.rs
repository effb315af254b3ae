//! Variables, and how they fill `${name}` and a macro's slots.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::options::Options;
use base::time::{Clock, Moment, Tz, machine_zone, parse_zone};
use base::{At, Error, Result, Text, bail, error, names};

use crate::dates;
use crate::statement::Call;

pub const TIME_ZONE: &str = "spark.sql.session.timeZone";
const MAX_NESTING: usize = 16;

/// Whether a `set` of this name changes a setting, whatever its `type` says. A typo in the `spark` of `spark.sql.`
/// counts too.
pub fn is_setting(name: &str) -> bool {
    let name = names::fold(name);
    match name.split_once('.') {
        Some(("spark" | "hive", _)) => true,
        Some((first, rest)) => rest.starts_with("sql.") && names::distance(first, "spark") == 1,
        None => false,
    }
}

#[derive(Clone)]
pub struct Variables {
    by_name: BTreeMap<String, Arc<Variable>>,
    now: Moment,
    machine_zone: Tz,
}

struct Variable {
    name: String,
    /// The text as written, whose `${key}` a macro call may still fill.
    template: Option<Text>,
    value: Value,
}

enum Value {
    Known(Text),
    /// The template names a variable that was unset, so it is filled when it is used.
    Deferred,
    /// Only running the script can tell.
    Computed,
}

impl Default for Variables {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), now: Moment::now(), machine_zone: machine_zone() }
    }
}

impl Variables {
    /// Fixes the time for a run.
    pub fn set_time(&mut self, now: Moment) {
        self.now = now;
    }

    /// Returns the run's time, in the zone that the script has set or else the machine's.
    pub fn clock(&self) -> Result<Clock> {
        let named = if self.is_set(TIME_ZONE) { self.get(TIME_ZONE)? } else { None };
        let zone = named.map_or(Ok(self.machine_zone), |name| parse_zone(&name).at(name.span()))?;
        Ok(self.now.instant(&zone))
    }

    /// Sets a literal value, in which no `${name}` is filled in.
    pub fn set(&mut self, name: &str, value: Text) {
        self.insert(name, None, Value::Known(value));
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.by_name.contains_key(&names::fold(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.values().map(|variable| variable.name.as_str())
    }

    /// Returns a variable's value, or None while it is yet to be computed.
    pub fn get(&self, name: &str) -> Result<Option<Text>> {
        self.lookup(name, &Options::default(), 0)
    }

    /// Returns these variables with `text` as the value of each that is yet to be computed.
    pub fn with_stand_in(&self, text: &str) -> Self {
        let mut filled = self.clone();
        for variable in self.by_name.values().filter(|variable| matches!(variable.value, Value::Computed)) {
            filled.set(&variable.name, text.into());
        }
        filled
    }

    /// Sets a variable from text that may use other variables. Returns the bytes by which filling those in made the
    /// text grow.
    pub(crate) fn set_template(&mut self, name: &str, template: Text) -> Result<usize> {
        let value = match self.fill(&template) {
            Ok(Some(value)) => Value::Known(value),
            Ok(None) => Value::Computed,
            Err(error) if error.unknown_name("variable").is_some() => Value::Deferred,
            Err(error) => return Err(error),
        };
        let growth = if let Value::Known(filled) = &value { filled.len().saturating_sub(template.len()) } else { 0 };
        self.insert(name, Some(template), value);
        Ok(growth)
    }

    pub(crate) fn set_computed(&mut self, name: &str) {
        self.insert(name, None, Value::Computed);
    }

    fn insert(&mut self, name: &str, template: Option<Text>, value: Value) {
        self.by_name.insert(names::fold(name), Arc::new(Variable { name: name.to_owned(), template, value }));
    }

    /// Returns the names of the variables that have been set since the copy `earlier` was made.
    pub(crate) fn changed_since(&self, earlier: &Self) -> Vec<String> {
        let is_same = |key, variable| earlier.by_name.get(key).is_some_and(|earlier| Arc::ptr_eq(earlier, variable));
        let changed = self.by_name.iter().filter(|(key, variable)| !is_same(*key, variable));
        changed.map(|(_, variable)| variable.name.clone()).collect()
    }

    /// Replaces each `${name}`. Returns None if one of the variables is yet to be computed.
    pub(crate) fn fill(&self, template: &Text) -> Result<Option<Text>> {
        self.fill_nested(template, &Options::default(), 0, true)
    }

    fn fill_nested(&self, template: &Text, given: &Options, nesting: usize, is_final: bool) -> Result<Option<Text>> {
        let mut filled = Text::default();
        let mut is_known = true;
        let mut copied = 0;
        for (start, _) in template.match_indices("${") {
            let Some(end) = template.placeholder_end(start).filter(|_| start >= copied) else { continue };
            let name = template[start + 2..end - 1].trim();
            if !is_final && given.get(name).is_none() {
                continue;
            }
            filled.push_slice(template, copied..start);
            copied = end;
            match self.lookup(name, given, nesting).at(template.span_of(start..end))? {
                Some(value) => filled.push_value(&value, template, start..end)?,
                None => is_known = false,
            }
        }
        filled.push_slice(template, copied..template.len());
        Ok(is_known.then_some(filled))
    }

    fn lookup(&self, name: &str, given: &Options, nesting: usize) -> Result<Option<Text>> {
        if let Some(value) = given.get(name) {
            return Ok(Some(value.clone()));
        }
        match self.by_name.get(&names::fold(name)).map(|variable| (&variable.value, &variable.template)) {
            Some((Value::Known(value), _)) => Ok(Some(value.clone())),
            Some((Value::Deferred, _)) if nesting == MAX_NESTING => {
                bail!("the variable `{name}` refers to itself, or through more than {MAX_NESTING} others")
            }
            Some((Value::Deferred, Some(template))) => self.fill_nested(template, given, nesting + 1, true),
            Some(_) => Ok(None),
            None => self.built_in(name).map(|value| Some(value.as_str().into())),
        }
    }

    fn built_in(&self, name: &str) -> Result<String> {
        if name == "$" {
            return Ok(name.to_owned());
        }
        if let Some(name) = name.strip_prefix("env.") {
            if !base::guard::allows_env() {
                return Err(error!("`env.` is off on this server").hint("start it with --allow-env"));
            }
            return std::env::var(name).map_err(|_| error!("the environment variable `{name}` is not set"));
        }
        dates::value(name, &self.clock()?).unwrap_or_else(|| {
            Err(Error::unknown("variable", name, self.names().chain(dates::DAYS.iter().map(|(name, _)| *name))))
        })
    }

    /// Returns the script that a user's macro stands for, with the call's arguments in place.
    /// Its other variables are filled statement by statement, since it may set them itself.
    pub(crate) fn expand(&self, call: &Call) -> Result<Option<Text>> {
        let template = self.by_name.get(&names::fold(&call.name.text)).and_then(|variable| variable.template.clone());
        let Some(body) = template.map_or_else(|| self.get(&call.name.text), |template| Ok(Some(template)))? else {
            return Ok(None);
        };
        match call.arguments.first() {
            Some(first) if first.text.as_str() == "_" && !first.quoted => {
                let given = call.sorted()?.options;
                let is_used = |key: &str| names::fold(&body).contains(&format!("${{{}}}", names::fold(key)));
                if let Some((key, _)) = given.iter().find(|(key, _)| !is_used(key)) {
                    let keys = body.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
                    return Err(Error::unknown("option", key, keys).at(key.span()));
                }
                self.fill_nested(&body, &given, 0, false)
            }
            _ => fill_slots(&body, call).map(Some),
        }
    }
}

/// Fills `{}`, `{0}` and `{1:default}`.
fn fill_slots(body: &Text, call: &Call) -> Result<Text> {
    let mut filled = Text::default();
    let (mut copied, mut used) = (0, 0);
    let mut unnumbered = 0..;
    for (start, _) in body.match_indices('{') {
        let rest = &body[start + 1..];
        if start < copied || !rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['}', ':']) {
            continue;
        }
        let Some((slot, _)) = rest.split_once('}') else { break };
        let (number, default) = slot.split_once(':').map_or((slot, None), |(number, default)| (number, Some(default)));
        let position = match number.parse::<usize>() {
            _ if body[..start].ends_with('$') => continue,
            Ok(position) => position,
            Err(_) if slot.is_empty() => unnumbered.next().unwrap_or_default(),
            Err(_) => continue,
        };
        let end = start + slot.len() + 2;
        filled.push_slice(body, copied..start);
        match (call.arguments.get(position), default) {
            (Some(argument), _) => filled.push_value(&argument.text, body, start..end)?,
            (None, Some(default)) => filled.push_slice(body, end - 1 - default.len()..end - 1),
            (None, None) => bail!("`!{}` needs an argument for its slot {{{position}}}", call.name.text),
        }
        used = used.max(position.saturating_add(1));
        copied = end;
    }
    if let Some(extra) = call.arguments.get(used) {
        return Err(error!("`!{}` has no slot for this argument", call.name.text).at(extra.text.span()));
    }
    filled.push_slice(body, copied..body.len());
    Ok(filled)
}
