//! MySQL and MariaDB.

mod catalog;
mod load;
mod merge;
mod operations;
mod overwrite;
mod parameters;
mod rights;
mod session;
mod types;

use async_trait::async_trait;
use base::time::{MICROS_PER_DAY, Tz};
use base::{Error, ErrorKind, Result, error};
use chrono::NaiveDate;
use datafusion::arrow::datatypes::DataType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};
pub use session::open;

use crate::config::Config;
use crate::dialect::{Connection, Dialect, NewColumn, TextRows, transient};
use crate::parameters::Parameter;
use crate::read::{Cells, RowSink};
use crate::session::{Author, Session, lock_timeout};
use crate::table::{Column, Filters, Table, TableName};

const DEADLOCK: u16 = 1213;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
/// How much of a long text column a staging table's index covers.
const INDEXED_CHARACTERS: usize = 64;

pub struct MySql;

impl Dialect for MySql {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// The meaning of a backslash and of an empty string depends on `sql_mode`, so such texts go in hexadecimal.
    fn text(&self, text: &str) -> String {
        if text.is_empty() || text.contains(['\\', '\0']) {
            return format!("_utf8mb4 x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>());
        }
        format!("'{}'", text.replace('\'', "''"))
    }

    fn has_transactional_ddl(&self) -> bool {
        false
    }

    fn lock_rows(&self, table: &str, condition: &str) -> Option<String> {
        Some(format!("select count(*) from {table} where {condition} for update"))
    }

    fn column_definition(&self, column: &NewColumn) -> String {
        const MAX_COMMENT_BYTES: usize = 1024;
        let remark = column
            .remark
            .as_ref()
            .filter(|remark| remark.len() <= MAX_COMMENT_BYTES)
            .map(|remark| format!(" comment {}", self.text(remark)));
        format!(
            "{} {}{}{}",
            self.quote(&column.name),
            column.sql_type,
            if column.is_serial { " auto_increment" } else { "" },
            remark.unwrap_or_default()
        )
    }

    fn table_options(&self) -> &'static str {
        " engine = InnoDB, row_format = dynamic, character set utf8mb4"
    }

    fn drop_staging(&self, name: &str) -> Option<String> {
        Some(format!("drop temporary table {name}"))
    }

    fn prepare_staging(&self, name: &str, keys: &[&Column], is_indexed: bool) -> Option<String> {
        let is_long = |key: &Column| {
            key.sql_type.ends_with("text")
                || key.sql_type.ends_with("blob")
                || crate::table::sizes(&key.sql_type)
                    .first()
                    .is_some_and(|size| key.sql_type.starts_with("var") && *size > INDEXED_CHARACTERS)
        };
        let key = |key: &&Column| {
            self.quote(&key.name) + &if is_long(key) { format!("({INDEXED_CHARACTERS})") } else { String::new() }
        };
        (!is_indexed)
            .then(|| format!("alter table {name} add index ({})", keys.iter().map(key).collect::<Vec<_>>().join(", ")))
    }

    fn exactly(&self, column: &str) -> String {
        format!("cast({column} as binary)")
    }

    /// A `timestamp` compares by its time in the session's zone, in which an hour may come twice.
    fn comparable(&self, sql: &str, column: &Column) -> Option<String> {
        column.is_instant().then(|| format!("unix_timestamp({sql})"))
    }

    fn update_from(&self, table: &str, staging: &str, changes: &[String], condition: &str) -> String {
        let changes: Vec<_> = changes.iter().map(|change| format!("t.{change}")).collect();
        format!("{staging} as s straight_join {table} as t on {condition} set {}", changes.join(", "))
    }

    fn delete_using(&self, table: &str, _: &str, _: &[String], condition: &str) -> String {
        format!("delete t from {table} as t where {condition}")
    }
}

pub struct MySqlConnection {
    connection: Conn,
    config: Config,
    is_mariadb: bool,
    allows_local_files: bool,
    max_packet_bytes: usize,
    state: session::State,
}

impl MySqlConnection {
    /// Reads a number from the server's summary of the last statement, such as `Rows matched: 3  Changed: 2`.
    fn reported(&self, label: &str) -> Option<u64> {
        self.connection.info().split_once(label)?.1.split(' ').next()?.parse().ok()
    }
}

/// The server's codes for a failed login, and for a missing right on a database, a table, a column or the server.
const ACCESS_DENIED: [u16; 6] = [1045, 1698, 1044, 1142, 1143, 1227];
/// MySQL gives this error no SQL state of the classes for bad values and broken constraints, which are 22 and 23.
const CHECK_VIOLATED: u16 = 3819;
/// The server's codes for its own shutdown, and for a connection that was killed.
const DISCONNECTED: [u16; 2] = [1053, 1927];
const TOO_MANY_USER_CONNECTIONS: u16 = 1203;

fn failure(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(server) if server.code == DEADLOCK => transient(Error::new(server.message)),
        mysql_async::Error::Server(server) if server.code == LOCK_WAIT_TIMEOUT => {
            lock_timeout(Error::new(server.message))
        }
        mysql_async::Error::Server(server) if ACCESS_DENIED.contains(&server.code) => {
            Error::new(server.message).with_kind(ErrorKind::Permission)
        }
        mysql_async::Error::Server(server)
            if server.state.starts_with("22") || server.state.starts_with("23") || server.code == CHECK_VIOLATED =>
        {
            Error::new(server.message).with_kind(ErrorKind::Data)
        }
        mysql_async::Error::Server(server) if DISCONNECTED.contains(&server.code) => {
            Error::new(server.message).outage()
        }
        // This class of SQL states is for mistakes in a statement or a name.
        mysql_async::Error::Server(server)
            if server.state.starts_with("42") && server.code != TOO_MANY_USER_CONNECTIONS =>
        {
            Error::new(server.message).with_kind(ErrorKind::Script)
        }
        mysql_async::Error::Server(server) => Error::new(server.message),
        lost @ (mysql_async::Error::Io(_) | mysql_async::Error::Driver(mysql_async::DriverError::ConnectionClosed)) => {
            Error::from(lost).or_kind(ErrorKind::Unavailable)
        }
        other => other.into(),
    }
}

/// Appends a value to its column's cells, and returns its size in bytes.
#[inline]
fn put(value: &Value, column: &Column, cells: &mut Cells, zero_dates_are_null: bool) -> Result<usize> {
    let clock = |hours: i64, minutes: u8, seconds: u8, micros: u32| {
        ((hours * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * 1_000_000 + i64::from(micros)
    };
    match *value {
        Value::NULL => cells.null(),
        Value::Bytes(ref bytes) => {
            cells.bytes(bytes)?;
            return Ok(bytes.len());
        }
        Value::Int(0) if column.is_instant() => {
            return put(&Value::Date(0, 0, 0, 0, 0, 0, 0), column, cells, zero_dates_are_null);
        }
        Value::Int(value) => cells.integer(value)?,
        Value::UInt(value) if let Ok(value) = value.try_into() => cells.integer(value)?,
        Value::UInt(value) => cells.bytes(value.to_string().as_bytes())?,
        Value::Float(value) => cells.float(value.into())?,
        Value::Double(value) => cells.float(value)?,
        Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
            cells.integer(
                clock(i64::from(days) * 24 + i64::from(hours), minutes, seconds, micros)
                    * if is_negative { -1 } else { 1 },
            )?;
        }
        Value::Date(year, month, day, hours, minutes, seconds, micros) => {
            match NaiveDate::from_ymd_opt(year.into(), month.into(), day.into()) {
                Some(date) if column.wire_type == DataType::Date32 => cells.integer(date.to_epoch_days().into())?,
                Some(date) => cells.integer(
                    i64::from(date.to_epoch_days()) * MICROS_PER_DAY + clock(hours.into(), minutes, seconds, micros),
                )?,
                None if zero_dates_are_null && (year, month, day) == (0, 0, 0) => cells.null(),
                None => {
                    return Err(error!("{year:04}-{month:02}-{day:02} is not a date")
                        .hint("add zeroDateTimeBehavior=convertToNull to the URL to read 0000-00-00 as null"));
                }
            }
        }
    }
    Ok(8)
}

#[async_trait]
impl Connection for MySqlConnection {
    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.connection.query_drop(sql).await.map_err(failure)?;
        Ok(self.reported("Rows matched: ").unwrap_or(self.connection.affected_rows()))
    }

    async fn query(&mut self, sql: &str) -> Result<TextRows> {
        let text = |value| {
            if let Value::Bytes(bytes) = value { Some(String::from_utf8_lossy(&bytes).into_owned()) } else { None }
        };
        self.connection
            .query_map(sql, |row: Row| row.unwrap_raw().into_iter().map(|value| text(value?)).collect())
            .await
            .map_err(failure)
    }

    async fn describe(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>> {
        let mut table = self.table(name, zone).await?;
        // Reads run in the user's mode, in which the padding would keep a `char` from matching its own value.
        for column in table.iter_mut().flat_map(|table| &mut table.columns) {
            if self.pads_text() && column.sql_type.starts_with("char(") {
                column.read_as = "rtrim({})";
                column.filters = Filters::None;
            }
        }
        Ok(table)
    }

    async fn describe_query(&mut self, sql: &str, zone: Tz) -> Result<Vec<Column>> {
        let statement = self.connection.prep(sql).await.map_err(failure)?;
        Ok(statement
            .columns()
            .iter()
            .map(|column| types::column(&column.name_str(), &types::of_result(column), None, &self.config, zone))
            .collect())
    }

    async fn survey(&mut self, columns: &mut [Column], from: &str) -> Result<()> {
        self.settle_types(columns, from).await
    }

    async fn read(&mut self, sql: &str, mut sink: RowSink) -> Result<()> {
        self.expect_sql_of(Author::Script).await?;
        let mut rows = self.connection.exec_iter(sql, ()).await.map_err(failure)?;
        while let Some(row) = rows.next().await.map_err(failure)? {
            if sink.row(|at, column, cells| {
                put(row.as_ref(at).unwrap_or(&Value::NULL), column, cells, self.config.zero_dates_are_null)
            })? {
                sink.flush().await?;
            }
        }
        rows.drop_result().await.map_err(failure)?;
        sink.flush().await
    }

    async fn execute_each(&mut self, sql: &str, rows: Vec<Vec<Parameter>>) -> Result<()> {
        self.execute_with(sql, rows).await
    }
}
