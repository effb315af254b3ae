//! Loads rows into MySQL with `LOAD DATA LOCAL`, or with batched inserts where the server forbids that.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use base::{Result, bail, error};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use runtime::tasks;

use super::{MySql, MySqlConnection};
use crate::dialect::{Batches, Connection, Dialect, cell};
use crate::table::Column;
use crate::text_rows::Layout;

const MAX_STATEMENT_BYTES: usize = 1 << 20;

impl MySqlConnection {
    pub(super) async fn load_data(&mut self, table: &str, columns: &[Column], batches: Batches) -> Result<u64> {
        let layout = Layout::tabs(columns.len(), b"");
        let sent = Arc::new(AtomicU64::new(0));
        let piece_bytes = MAX_STATEMENT_BYTES.min(self.max_packet_bytes / 2);
        let counter = sent.clone();
        let pieces = batches.and_then(move |batch| {
            let mut text = Vec::new();
            counter.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
            let text = layout.write(&batch, &mut text, |_| {}).map(|()| Bytes::from(text));
            std::future::ready(text.map(|text| {
                futures::stream::iter(
                    (0..text.len())
                        .step_by(piece_bytes)
                        .map(move |start| Ok(text.slice(start..text.len().min(start + piece_bytes)))),
                )
            }))
        });
        // Whichever file the server names, it gets these rows. A refused value only ends them, since an error
        // would close the connection, which the clean-up needs.
        let data = pieces.try_flatten();
        let refusal = Arc::new(OnceLock::<base::Error>::new());
        let kept = refusal.clone();
        let until_refusal = move |_: &mut (), piece: Result<Bytes>| {
            std::future::ready(piece.map_err(|error| kept.set(error)).ok().map(Ok))
        };
        let data = std::sync::Mutex::new(data.scan((), until_refusal).boxed());
        self.connection.set_infile_handler(async move {
            Ok(data.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner))
        });
        let mut targets = Vec::new();
        let mut conversions = Vec::new();
        for (at, column) in columns.iter().enumerate() {
            let name = MySql.quote(&column.name);
            if column.written_as == "{}" {
                targets.push(name);
            } else {
                let variable = format!("@value{at}");
                conversions.push(format!("{name} = {}", column.written_as.replace("{}", &variable)));
                targets.push(variable);
            }
        }
        let conversions =
            if conversions.is_empty() { String::new() } else { format!(" set {}", conversions.join(", ")) };
        let loaded = self
            .execute(&format!(
                "load data local infile 'rows' into table {table} character set utf8mb4 ({}){conversions}",
                targets.join(", ")
            ))
            .await?;
        if let Some(error) = refusal.get() {
            return Err(error.clone());
        }
        self.refuse_warnings().await?;
        match sent.load(Ordering::Relaxed) {
            sent if sent == loaded => Ok(loaded),
            sent => bail!("the server took {loaded} of {sent} rows"),
        }
    }

    /// Inserts the rows in batched statements, each of which ends in `ending`. Returns the number of rows that were
    /// new.
    pub(super) async fn insert(
        &mut self,
        table: &str,
        columns: &[Column],
        ending: &str,
        batches: Batches,
    ) -> Result<u64> {
        let wrapper = |column: &Column| {
            column
                .written_as
                .split_once("{}")
                .map(|(before, after)| (format!("{before}'").into_bytes(), format!("'{after}").into_bytes()))
        };
        let layout = Layout {
            null: b"null",
            binary_prefix: b"",
            wrappers: columns.iter().filter_map(wrapper).collect(),
            separator: b',',
            row_start: b"(",
            row_end: b"),",
        };
        let start = format!(
            "insert into {table} ({}) values ",
            columns.iter().map(|column| MySql.quote(&column.name)).collect::<Vec<_>>().join(", ")
        );
        let room = self.max_packet_bytes.saturating_sub(start.len() + ending.len() + 16);
        let layout = Arc::new(layout);
        let spell = move |batch: RecordBatch| -> Result<(Vec<u8>, Vec<usize>)> {
            let mut text = Vec::new();
            let mut ends = vec![0];
            layout.write(&batch, &mut text, |text| ends.push(text.len()))?;
            Ok((text, ends))
        };
        let mut texts = tasks::map_in_order(batches, 1, spell).boxed();
        let mut count = 0;
        while let Some((text, ends)) = texts.try_next().await? {
            let mut first = 0;
            while first + 1 < ends.len() {
                let last = (ends.partition_point(|end| *end <= ends[first] + room.min(MAX_STATEMENT_BYTES)) - 1)
                    .max(first + 1);
                if ends[last] - ends[first] > room {
                    return Err(error!(
                        "a row has {} bytes, which is more than the server's max_allowed_packet",
                        ends[last] - ends[first]
                    )
                    .hint("raise that setting"));
                }
                let rows = str::from_utf8(&text[ends[first]..ends[last] - 1])?;
                // A changed row counts twice, and one that stays as it was not at all. A lone row has no summary.
                let affected = self.execute(&format!("{start}{rows}{ending}")).await?;
                let changed = if ending.is_empty() { 0 } else { self.reported("Duplicates: ").unwrap_or(affected / 2) };
                count += affected.saturating_sub(2 * changed);
                self.refuse_warnings().await?;
                first = last;
            }
        }
        Ok(count)
    }

    /// Fails if the last statement gave a warning, since a load only warns of a value that it changes or a row that it
    /// leaves out.
    async fn refuse_warnings(&mut self) -> Result<()> {
        /// The codes of the warnings that a statement is unsafe for the binary log, and that `values()` is deprecated.
        const HARMLESS: [&str; 2] = ["1592", "1287"];
        if self.connection.get_warnings() == 0 {
            return Ok(());
        }
        let warnings = self.query("show warnings").await?;
        match warnings.iter().find(|row| !HARMLESS.contains(&cell(row, 1))) {
            // The server counts rows in the order in which they were sent, which is not the data's.
            Some(row) => {
                Err(error!("{}", cell(row, 2).split(" at row ").next().unwrap_or_default()).hint("nothing was written"))
            }
            None if warnings.is_empty() => bail!("the server warned of a changed value"),
            None => Ok(()),
        }
    }
}
