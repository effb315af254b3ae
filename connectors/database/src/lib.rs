//! Reads and writes tables in SQLite, MySQL, MariaDB and PostgreSQL.
//!
//! A `connect` parses its URL ([`config`]) and opens a pool of connections ([`pool`]). A `load` enters at
//! [`connector`], which finds that pool. [`read`] looks the table up in the database's catalog ([`table`]), builds a
//! query with the filters that the server can apply, and collects the rows into Arrow batches. A `save` enters at the
//! same place. [`save`] computes the rows, checks each value against its column, and writes them in one transaction.
//! Any SQL that the script itself wrote for the server goes through [`script_sql`] on the way.
//!
//! All databases share that code. Each of [`sqlite`], [`mysql`] and [`postgres`] supplies only a [`dialect::Dialect`],
//! for its SQL, and a [`dialect::Connection`], for its catalog, its types and its bulk paths.

mod catalog;
mod config;
mod connector;
mod dialect;
mod mysql;
mod parameters;
mod pool;
mod postgres;
mod read;
mod save;
mod script_sql;
mod session;
mod sqlite;
mod table;
mod text_rows;
mod tls;

use pool::Database;
use table::TableName;

pub use crate::connector::Databases;
