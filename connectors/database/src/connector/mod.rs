//! The formats `jdbc` and `streamJDBC`, and the extensions that change a database.

mod extensions;
mod sink;
mod source;

use std::sync::Arc;

use base::options::{Declared, OptionSpec, Options};
use base::{At, Cause, Result, Secrets, Text, error, options};
use connector::{
    Connection, Connector, Context, Format, Loads, Page, Place, Registered, Registration, Save, Saves, Section, Sink,
    Source, async_trait,
};
use runtime::step::Kind;
use sink::{StatementOptions, TableSink};
use source::{SnapshotOptions, TableSource};

use crate::config::{Config, ConnectOptions};
use crate::pool::Database;
use crate::read::{LoadOptions, READ_STEP};
use crate::save::SaveOptions;
use crate::table::TableName;

const TABLES: &str = "jdbc";
const STATEMENTS: &str = "streamJDBC";
const STATEMENTS_SUMMARY: &str = "Runs statements for each row of a stream. The path starts with a connection.";
const LOAD_OPTIONS: [&[OptionSpec]; 2] = [LoadOptions::SPECS, SnapshotOptions::SPECS];

options! {
    /// With a `url` among its options, a statement needs no `connect`.
    pub struct DirectOptions {
        /// With `url`: the table, in place of the path.
        "dbtable" table: Option<Text>,
    }
}

/// The connector for SQLite, MySQL, MariaDB and PostgreSQL.
pub struct Databases;

#[async_trait]
impl Connector for Databases {
    fn formats(&self) -> Vec<Format> {
        let options = [&LOAD_OPTIONS[..], &[SaveOptions::SPECS]].concat();
        let tables = Format::new(TABLES, "A table in SQLite, MySQL, MariaDB or PostgreSQL.", &options);
        let statements = Format::new(STATEMENTS, STATEMENTS_SUMMARY, &[StatementOptions::SPECS]);
        vec![
            Format { loads: Loads::LiveTable, ..tables },
            Format { loads: Loads::Nothing, saves: Saves::Stream, ..statements },
        ]
    }

    fn check_load(&self, _: &Format, Place { options, .. }: &Place, secrets: &mut Secrets) -> Result<()> {
        check_options(options, &LOAD_OPTIONS, secrets)?;
        SnapshotOptions::read(options)?;
        LoadOptions::read(options).map(drop)
    }

    fn check_save(&self, format: &Format, save: &Save, secrets: &mut Secrets) -> Result<()> {
        let options = &save.place.options;
        if format.name == STATEMENTS {
            check_options(options, &[StatementOptions::SPECS], secrets)?;
            StatementOptions::read(options)?.check()
        } else {
            check_options(options, &[SaveOptions::SPECS], secrets)?;
            SaveOptions::read(options)?.check(save.mode)
        }
    }

    async fn source(&self, place: &Place, context: &Context<'_>) -> Result<Box<dyn Source>> {
        let (database, table) = locate(place, context).await?;
        Ok(Box::new(TableSource { database, table, options: place.options.clone() }))
    }

    async fn sink(&self, save: &Save, context: &Context<'_>) -> Result<Box<dyn Sink>> {
        let Place { kind, path, options } = &save.place;
        let (database, name) = locate(&save.place, context).await?;
        Ok(Box::new(if kind.text == STATEMENTS {
            let name = TableName::parse(if name.is_empty() { "_" } else { &name }).at(path.span())?;
            TableSink::statements(database, name, &StatementOptions::read(options)?)?
        } else {
            TableSink::table(database, TableName::parse(&name).at(path.span())?, save)?
        }))
    }

    fn connection_options(&self) -> Option<&'static [OptionSpec]> {
        Some(ConnectOptions::SPECS)
    }

    fn check_connect(&self, options: &Options, secrets: &mut Secrets) -> Result<()> {
        Config::read(options, secrets).map(drop)
    }

    async fn connect(&self, options: &Options) -> Result<Connection> {
        Ok(connect(options).await?)
    }

    fn extensions(&self) -> Vec<Arc<dyn Registered>> {
        vec![
            Registration::built_in(extensions::DeleteExt),
            Registration::built_in(extensions::DropTableExt),
            Registration::built_in(extensions::Jdbc),
        ]
    }

    fn stored_path<'a>(&self, place: &'a Place) -> Option<&'a str> {
        // A query can read any table of its connection.
        match place.options.get("directQuery") {
            Some(_) => place.path.split_inclusive('.').next(),
            None => Some(&place.path),
        }
    }

    fn reference(&self) -> Vec<Section> {
        let connecting = "A `load` or a `save` may give these itself, in place of a named connection.";
        let loading = "The path is `connection.table` or `connection.schema.table`.";
        vec![
            Section::new(Page::Tables, "connect jdbc", connecting, &[ConnectOptions::SPECS, DirectOptions::SPECS]),
            Section::new(Page::Tables, "load jdbc", loading, &LOAD_OPTIONS),
            Section::new(Page::Tables, "save jdbc", "The path is as for a load.", &[SaveOptions::SPECS]),
            Section::new(Page::Streams, "save streamJDBC", STATEMENTS_SUMMARY, &[StatementOptions::SPECS]),
        ]
    }

    fn steps(&self) -> Vec<Kind> {
        vec![READ_STEP]
    }
}

fn has_own_connection(options: &Options) -> bool {
    options.get("url").or(options.get("propertiesFile")).is_some()
}

/// Refuses the options that are neither among `own` nor those of the statement's own connection.
fn check_options(options: &Options, own: &[&'static [OptionSpec]], secrets: &mut Secrets) -> Result<()> {
    if !has_own_connection(options) {
        return options.refuse_unknown(own);
    }
    options.refuse_unknown(&[own, &[ConnectOptions::SPECS, DirectOptions::SPECS]].concat())?;
    Config::read(options, secrets).map(drop)
}

async fn connect(options: &Options) -> Result<Arc<Database>> {
    // The passwords were added to the session's secrets when the options were checked.
    Database::connect(Config::read(options, &mut Secrets::default())?).await
}

/// Returns the database of a place, and the name of its table there.
async fn locate(place: &Place, context: &Context<'_>) -> Result<(Arc<Database>, String)> {
    if !has_own_connection(&place.options) {
        let (database, table) = named_connection(context)?;
        return Ok((database, table.to_owned()));
    }
    let database = match connect(&place.options).await {
        Err(error) if context.is_check => return Err(error.because(Cause::Unchecked)),
        outcome => outcome?,
    };
    Ok((database, DirectOptions::read(&place.options)?.table.as_ref().unwrap_or(&place.path).to_string()))
}

/// Returns the connection that the statement's path starts with, and the rest of the path.
fn named_connection<'a>(context: &Context<'a>) -> Result<(Arc<Database>, &'a str)> {
    let path = context.path;
    let (name, rest) = path.as_str().split_once('.').unwrap_or((path, ""));
    let database = context.connection(name).at(path.span())?.downcast();
    Ok((database.map_err(|_| error!("`{name}` is not a connection to a database").at(path.span()))?, rest))
}
