//! Runs a script's statement with rows as its parameters.

use base::Result;
use chrono::NaiveDateTime;
use mysql_async::Value;
use mysql_async::prelude::Queryable;

use super::{MySql, MySqlConnection, failure};
use crate::dialect::{Connection, Dialect, cell};
use crate::parameters::Parameter;
use crate::session::{Author, Session};

/// How many instants the server is asked about in one query.
const INSTANTS_PER_QUERY: usize = 500;

impl MySqlConnection {
    /// A parameter cannot carry an offset, so an instant is sent as its time in the session's zone.
    pub(super) async fn execute_with(&mut self, sql: &str, rows: Vec<Vec<Parameter>>) -> Result<()> {
        self.expect_sql_of(Author::Script).await?;
        let local_times = self.in_session_zone(&instants(rows.iter().flatten())).await?;
        let mut local_times = local_times.into_iter();
        for row in rows {
            let own_instants = instants(row.iter());
            let times: Vec<_> = local_times.by_ref().take(own_instants.len()).collect();
            match times.into_iter().collect() {
                Some(times) => self.execute_row(sql, row, times).await?,
                None => self.execute_in_repeated_hour(sql, row, &own_instants).await?,
            }
        }
        Ok(())
    }

    /// Runs a row with an instant in an hour that the zone repeats, which no local time can name. The zone is fixed at
    /// its present offset meanwhile, which leaves `now()` as it is.
    async fn execute_in_repeated_hour(&mut self, sql: &str, row: Vec<Parameter>, own: &[NaiveDateTime]) -> Result<()> {
        let zones = "select @@time_zone, timestampdiff(minute, utc_timestamp(), now())";
        let zones = self.query(zones).await?.pop().unwrap_or_default();
        let minutes: i64 = cell(&zones, 1).parse()?;
        let fixed =
            format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
        let times = own.iter().map(|utc| (*utc + chrono::TimeDelta::minutes(minutes)).to_string()).collect();
        self.execute(&format!("set time_zone = '{fixed}'")).await?;
        self.execute_row(sql, row, times).await?;
        self.execute(&format!("set time_zone = {}", MySql.text(cell(&zones, 0)))).await.map(drop)
    }

    async fn execute_row(&mut self, sql: &str, row: Vec<Parameter>, local_times: Vec<String>) -> Result<()> {
        let mut local_times = local_times.into_iter();
        let value = |parameter| match parameter {
            Parameter::Null => Value::NULL,
            Parameter::Integer(value) => Value::Int(value),
            Parameter::Float(value) => Value::Double(value),
            Parameter::Text(text) => Value::Bytes(text.into_bytes()),
            Parameter::Bytes(bytes) => Value::Bytes(bytes),
            Parameter::Instant(_) => local_times.next().into(),
        };
        let values: Vec<Value> = row.into_iter().map(value).collect();
        self.connection.exec_drop(sql, values).await.map_err(failure)
    }

    /// Returns each instant's time in the session's zone, or None where the server would take that for another instant.
    async fn in_session_zone(&mut self, instants: &[NaiveDateTime]) -> Result<Vec<Option<String>>> {
        let mut times = Vec::new();
        for chunk in instants.chunks(INSTANTS_PER_QUERY) {
            let convert = |utc: &NaiveDateTime| {
                let local = format!("convert_tz(timestamp '{0}', '+00:00', @@time_zone)", utc.format("%F %T%.6f"));
                let back = format!("convert_tz({local}, @@time_zone, '+00:00')");
                format!("case when {back} = timestamp '{}' then {local} end", utc.format("%F %T%.6f"))
            };
            let sql = format!("select {}", chunk.iter().map(convert).collect::<Vec<_>>().join(", "));
            times.extend(self.query(&sql).await?.into_iter().flatten());
        }
        Ok(times)
    }
}

fn instants<'a>(parameters: impl Iterator<Item = &'a Parameter>) -> Vec<NaiveDateTime> {
    parameters.filter_map(|parameter| if let Parameter::Instant(utc) = parameter { Some(*utc) } else { None }).collect()
}
