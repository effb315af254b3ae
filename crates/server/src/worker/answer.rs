//! Writes a script's table as the body of the response, no faster than the client reads it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base::options::Options;
use base::{Result, error};
use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use engine::Rows;
use files::{CsvLines, JsonLines, TextFormat};
use tokio::sync::Semaphore;
use types::format::Style;

use super::{ReplySender, schema};
use crate::locked;
use crate::protocol::{Layout, Reply};

const PIECE_BYTES: usize = 256 << 10;
const PIECES_AHEAD: usize = 8;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_NOTE_BYTES: usize = 1 << 20;

pub struct Answer {
    job: u64,
    layout: Layout,
    replies: Arc<ReplySender>,
    /// Each permit lets one more piece be sent ahead of the client.
    room: Semaphore,
    is_open: AtomicBool,
    /// The notes, and their total size in bytes, which includes the notes that were left out.
    notes: Mutex<(Vec<String>, usize)>,
}

/// Turns batches into the rows of a layout.
enum Encoder {
    Csv(Box<CsvLines>),
    Json { has_rows: bool },
}

impl Encoder {
    fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        match self {
            Self::Csv(lines) => lines.rows(batch, &mut text)?,
            Self::Json { has_rows } if batch.num_rows() > 0 => {
                if *has_rows {
                    text.push(b',');
                }
                *has_rows = true;
                JsonLines(Style::File.into()).rows(batch, &mut text)?;
                text.pop();
                for byte in &mut text {
                    if *byte == b'\n' {
                        *byte = b',';
                    }
                }
            }
            Self::Json { .. } => {}
        }
        Ok(text)
    }
}

pub fn json_lines(batch: &RecordBatch) -> Result<String> {
    let mut text = Vec::new();
    JsonLines(Style::File.into()).rows(batch, &mut text)?;
    Ok(String::from_utf8_lossy(text.trim_ascii_end()).into_owned())
}

impl Answer {
    pub fn new(job: u64, layout: Layout, replies: Arc<ReplySender>) -> Self {
        Self {
            job,
            layout,
            replies,
            room: Semaphore::new(PIECES_AHEAD),
            is_open: false.into(),
            notes: Mutex::default(),
        }
    }

    pub fn allow_more(&self) {
        self.room.add_permits(1);
    }

    pub fn note(&self, text: &str) {
        let (notes, bytes) = &mut *locked(&self.notes);
        let before = std::mem::replace(bytes, *bytes + text.len() + 1);
        if *bytes <= MAX_NOTE_BYTES {
            notes.push(text.to_owned());
        } else if before <= MAX_NOTE_BYTES {
            notes.push(format!("notes past the first {} MB are left out", MAX_NOTE_BYTES >> 20));
        }
    }

    /// Writes up to `max_rows` rows. It leaves the answer open, since the last notes come after the last rows.
    pub async fn rows(&self, mut rows: Rows, max_rows: Option<usize>) -> Result<()> {
        self.replies.send(self.job, Reply::Reading);
        let mut encoder = self.open(&rows.schema()).await?;
        let mut wanted = max_rows.unwrap_or(usize::MAX);
        while wanted > 0
            && let Some(batch) = rows.next().await?
        {
            let batch = batch.slice(0, batch.num_rows().min(wanted));
            wanted -= batch.num_rows();
            self.write(encoder.rows(&batch)?).await?;
        }
        Ok(())
    }

    /// Writes a complete answer from rows of text that the worker itself has made.
    pub async fn texts<const N: usize>(&self, names: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
        let column =
            |at: usize| Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef;
        let batch = RecordBatch::try_from_iter(names.into_iter().zip((0..N).map(column)))?;
        let text = self.open(&batch.schema()).await?.rows(&batch)?;
        self.write(text).await?;
        self.close().await
    }

    async fn open(&self, schema: &SchemaRef) -> Result<Encoder> {
        self.is_open.store(true, Ordering::Relaxed);
        let mut text = Vec::new();
        let mut encoder = Encoder::Json { has_rows: false };
        match self.layout {
            Layout::Rows => text.push(b'['),
            Layout::RowsWithSchema => {
                text = format!(r#"{{"schema":{},"data":["#, schema::of_fields(schema.fields())).into()
            }
            Layout::Csv => {
                let mut options = Options::default();
                options.insert("header".into(), "true".into())?;
                let lines = CsvLines::new(schema, &options)?;
                lines.start(&mut text)?;
                encoder = Encoder::Csv(lines.into());
            }
        }
        self.write(text).await?;
        Ok(encoder)
    }

    /// Ends the answer. If no table has been written, the answer is an empty one.
    pub async fn close(&self) -> Result<()> {
        if !self.is_open.load(Ordering::Relaxed) && self.layout != Layout::Csv {
            self.open(&Schema::empty().into()).await?;
        }
        let end = match self.layout {
            Layout::Rows => "]".to_owned(),
            Layout::RowsWithSchema => format!(r#"],"notes":{}}}"#, serde_json::to_string(&locked(&self.notes).0)?),
            Layout::Csv => String::new(),
        };
        self.write(end.into()).await
    }

    async fn write(&self, text: Vec<u8>) -> Result<()> {
        let mut text = Bytes::from(text);
        while !text.is_empty() {
            let room = tokio::time::timeout(CLIENT_TIMEOUT, self.room.acquire()).await;
            room.map_err(|_| error!("the client has read nothing for {} seconds", CLIENT_TIMEOUT.as_secs()))??.forget();
            let length = text.len().min(PIECE_BYTES);
            self.replies.send(self.job, Reply::Text { length, bytes: text.split_to(length) });
        }
        Ok(())
    }
}
