//! What a script can say.

use base::options::{Name, Options, SaveMode};

use base::{Text, choice, options};

pub enum Statement {
    Load { source: Place, table: Name },
    Select { sql: Text, table: Option<Name> },
    Save { mode: SaveMode, table: Name, target: Place, partition_by: Vec<Name> },
    Connect { format: Name, options: Options, name: Name },
    Run { table: Name, extension: Place, output: Option<Name> },
    Register { extension: Place, name: Name },
    Set { name: Name, value: Text, kind: SetKind },
    Include { source: Place },
    Call(Call),
}

/// A source, a target or an extension, written as ``kind.`path` where options``. The kind names the format or the
/// extension.
#[derive(Clone)]
pub struct Place {
    pub kind: Name,
    pub path: Text,
    pub options: Options,
}

/// A call of a macro, written as `!name argument -option value named output`.
#[derive(Clone)]
pub struct Call {
    pub name: Name,
    pub arguments: Vec<Argument>,
}

#[derive(Clone)]
pub struct Argument {
    pub text: Text,
    pub quoted: bool,
}

/// A macro's arguments, sorted by their role.
pub struct Arguments {
    pub positional: Vec<Text>,
    pub options: Options,
    pub named: Option<Text>,
}

impl Call {
    pub fn sorted(&self) -> base::Result<Arguments> {
        let mut sorted = Arguments { positional: Vec::new(), options: Options::default(), named: None };
        let mut arguments = self.arguments.iter();
        while let Some(Argument { text, quoted }) = arguments.next() {
            let is_option = text.strip_prefix('-').is_some_and(|key| key.starts_with(char::is_alphabetic));
            let is_named = text.eq_ignore_ascii_case("named") && arguments.len() > 0;
            if *quoted || !(is_option || is_named) {
                sorted.positional.push(text.clone());
                continue;
            }
            let value = arguments.next().ok_or_else(|| base::error!("`{text}` needs a value").at(text.span()))?;
            match is_option {
                true => sorted.options.insert(text.slice(1..text.len()), value.text.clone())?,
                false => sorted.named = Some(value.text.clone()),
            }
        }
        Ok(sorted)
    }
}

choice! {
    pub enum SetKind {
        Text = "text",
        Default = "defaultParam",
        Sql = "sql",
        Conf = "conf",
    }
}

choice! {
    pub enum SetMode {
        Compile = "compile",
        Runtime = "runtime",
    }
}

options! {
    pub struct SetOptions {
        /// `defaultParam` sets the variable only if it is unset. `sql` runs the text as a query and takes its one
        /// value. `conf` changes a setting of the session.
        "type" kind: SetKind = "text",
        /// Accepted for MLSQL's sake. A variable is always set when its statement is reached.
        "mode" mode: SetMode = "runtime",
    }
}
