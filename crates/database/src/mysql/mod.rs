//! MySQL and MariaDB.

mod catalog;
mod load;
mod merge;
mod operations;
mod types;

use async_trait::async_trait;
use base::time::{MICROS_PER_DAY, Tz};
use base::{Error, Quoting, Result, error};
use chrono::NaiveDate;
use datafusion::arrow::datatypes::DataType;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, Row, SslOpts, Value};

use crate::config::{Config, Tls};
use crate::dialect::{Connection, Dialect, NewColumn, TextRows, cell, transient};
use crate::parameters::Parameter;
use crate::read::{Cells, RowSink};
use crate::table::{Column, Table, TableName};
use crate::text_rows::escape;

/// Strict, with 0 kept in a serial column, in UTC and English, and patient with a reader that is slow to take rows.
const SETUP: &str = "set names utf8mb4, time_zone = '+00:00', lc_messages = 'en_US', autocommit = 1, net_write_timeout = 86400, net_read_timeout = 86400, \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ERROR_FOR_DIVISION_BY_ZERO'";
const DEADLOCK: u16 = 1213;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
/// How much of a long text column a staging table's index covers.
const INDEXED_CHARACTERS: usize = 64;

pub struct MySql;

impl Dialect for MySql {
    fn quoting(&self) -> Quoting {
        Quoting::SPARK_SQL
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn text(&self, text: &str) -> String {
        let mut escaped = Vec::new();
        escape(text.as_bytes(), &mut escaped);
        format!("'{}'", String::from_utf8_lossy(&escaped))
    }

    fn has_transactional_ddl(&self) -> bool {
        false
    }

    fn turn(&self, table: &TableName) -> Option<(String, String)> {
        let schema = table.schema.as_ref().map_or("coalesce(database(), '')".to_owned(), |schema| self.text(schema));
        let name = format!("concat('tailrace {:016x} ', left(lower({schema}), 32))", table.fingerprint());
        Some((format!("select get_lock({name}, 60)"), format!("do release_lock({name})")))
    }

    fn hold_rows(&self, table: &str, condition: &str) -> Option<String> {
        Some(format!("select count(*) from {table} where {condition} for update"))
    }

    fn check_references(&self, is_on: bool) -> Option<String> {
        Some(format!("set foreign_key_checks = {}", u8::from(is_on)))
    }

    fn column_definition(&self, column: &NewColumn) -> String {
        const MOST_COMMENT_BYTES: usize = 1024;
        let remark = column
            .remark
            .as_ref()
            .filter(|remark| remark.len() <= MOST_COMMENT_BYTES)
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

    fn drop_staging(&self, name: &str) -> String {
        format!("drop temporary table {name}")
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

    fn update_from(&self, table: &str, staging: &str, columns: &[String], condition: &str) -> String {
        let changes: Vec<_> = columns.iter().map(|column| format!("t.{column} = s.{column}")).collect();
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
    most_packet_bytes: usize,
}

impl MySqlConnection {
    /// A number from the server's summary of the last statement, such as `Rows matched: 3  Changed: 2`.
    fn reported(&self, label: &str) -> Option<u64> {
        self.connection.info().split_once(label)?.1.split(' ').next()?.parse().ok()
    }
}

fn failure(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(server) if [DEADLOCK, LOCK_WAIT_TIMEOUT].contains(&server.code) => {
            transient(Error::new(server.message))
        }
        mysql_async::Error::Server(server) => Error::new(server.message),
        other => other.into(),
    }
}

/// No handler for local files is set here: a server's request for one is answered only during a load, with its rows.
pub async fn open(config: &Config) -> Result<Box<dyn Connection>> {
    let plain = OptsBuilder::default()
        .ip_or_hostname(&config.host)
        .tcp_port(config.port)
        .user(config.user.as_ref())
        .pass(config.password.as_ref())
        .db_name(Some(&config.database).filter(|name| !name.is_empty()))
        .prefer_socket(false)
        .tcp_keepalive(Some(std::time::Duration::from_secs(60)))
        .setup(vec![SETUP]);
    let identity = config.client_certificate.clone().zip(config.client_key.clone());
    let tls = SslOpts::default()
        .with_danger_accept_invalid_certs(config.tls < Tls::VerifiesIssuer)
        .with_danger_skip_domain_validation(config.tls < Tls::VerifiesHost)
        .with_disable_built_in_roots(config.root_certificate.is_some())
        .with_root_certs(config.root_certificate.iter().map(|path| path.clone().into()).collect())
        .with_client_identity(identity.map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into())));
    let connection = match Conn::new(plain.clone().ssl_opts((config.tls != Tls::Off).then_some(tls.clone()))).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if config.tls == Tls::IfOffered => {
            Conn::new(plain).await
        }
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) => {
            return Err(error!("the URL asks for TLS, and the server does not offer it"));
        }
        // The driver forgives a wrong name only if the error's text holds this word, which rustls no longer puts
        // there. It does put the name that was asked for, and only after the issuer has been verified.
        Err(error) if config.tls == Tls::VerifiesIssuer && error.to_string().contains("not valid for name") => {
            Conn::new(plain.ssl_opts(tls.with_danger_tls_hostname_override(Some("NotValidForName")))).await
        }
        opened => opened,
    };
    let mut opened = MySqlConnection {
        connection: connection.map_err(failure)?,
        config: config.clone(),
        is_mariadb: false,
        allows_local_files: false,
        most_packet_bytes: 0,
    };
    let facts = opened.query("select version(), @@local_infile, @@max_allowed_packet").await?.pop().unwrap_or_default();
    (opened.is_mariadb, opened.allows_local_files) = (cell(&facts, 0).contains("MariaDB"), cell(&facts, 1) == "1");
    opened.most_packet_bytes = cell(&facts, 2).parse()?;
    Ok(Box::new(opened))
}

#[inline]
fn put(value: &Value, column: &Column, cells: &mut Cells, zero_dates_are_null: bool) -> Result<usize> {
    let clock = |hours: i64, minutes: u8, seconds: u8, micros: u32| {
        ((hours * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * 1_000_000 + i64::from(micros)
    };
    match *value {
        Value::NULL => cells.null(),
        Value::Bytes(ref bytes) => return cells.bytes(bytes).map(|()| bytes.len()),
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
        self.table(name, zone).await
    }

    async fn describe_query(&mut self, sql: &str, zone: Tz) -> Result<Vec<Column>> {
        let statement = self.connection.prep(sql).await.map_err(failure)?;
        Ok(statement
            .columns()
            .iter()
            .map(|column| types::column(&column.name_str(), &types::of_result(column), None, &self.config, zone))
            .collect())
    }

    async fn read(&mut self, sql: &str, mut sink: RowSink) -> Result<()> {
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
        let value = |parameter| match parameter {
            Parameter::Null => Value::NULL,
            Parameter::Integer(value) => Value::Int(value),
            Parameter::Float(value) => Value::Double(value),
            Parameter::Text(text) => Value::Bytes(text.into_bytes()),
            Parameter::Bytes(bytes) => Value::Bytes(bytes),
        };
        let rows: Vec<Vec<Value>> = rows.into_iter().map(|row| row.into_iter().map(value).collect()).collect();
        self.connection.exec_batch(sql, rows).await.map_err(failure)
    }
}
