//! Tables in SQLite, MySQL, MariaDB and PostgreSQL.
//!
//! The databases share one way to read ([`read`]) and one procedure to save ([`save`]). Each supplies only a
//! [`dialect::Dialect`], for its types and its SQL, and a [`dialect::Connection`], for its catalog and its bulk paths.

mod catalog;
mod config;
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

pub use config::{Config, ConnectOptions};
pub use pool::Database;
pub use read::{DatabaseTable, LoadOptions, READ_STEP};
pub use save::{Batch, Change, DeleteKeys, SaveOptions, Saved};
pub use table::TableName;
