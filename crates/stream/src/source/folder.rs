//! A watched folder. Each file is taken once, whole, when nothing is writing it any more.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use base::options::{Declared, Options};
use base::{At, Result, Text, error, options};
use data::plan::{self, Runner, column};
use data::tree::conform;
use data::{Caster, Strictness, types};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Fields, Int64Type};
use datafusion::logical_expr::LogicalPlan;
use files::read::{Found, open_for_writing};
use files::{Format, Input};
use futures::TryStreamExt;
use operators::Ordered;
use serde_json::Value;

use super::{ARRIVAL, Arrival, Feed, Lane, Load, Opener, Source, arrived_rows};
use crate::checkpoint::stored_schema;
use crate::rows::Rows;
use crate::state::{Entries, Keys, NEVER, Store, hash};

/// A file that was changed more lately than this may be changed again.
const SETTLING: Duration = Duration::from_millis(500);
const MOST_BATCH_BYTES: u64 = 256 << 20;
const CHECKSUM_BLOCK_BYTES: u64 = 1 << 20;
/// A checkpoint of format 1 knew a file by its size and this much of its start and its end.
const SAMPLE_BYTES: u64 = 4096;
/// Programs write under such names, and rename when they are done.
const UNFINISHED: [&str; 7] = [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "._copying_"];

options! {
    pub struct WatchOptions {
        /// The most files in one micro-batch, which also ends at 256 MB.
        "maxFilesPerTrigger" most_files: usize = "1000",
        /// The columns and their types. Default: those of the files that are there at the first start; a later file
        /// with another column is then an error.
        "schema" schema: Option<Text>,
    }
}

/// A file that a batch has read.
#[derive(Clone)]
pub struct Taken {
    path: String,
    size: i64,
    /// The file's [`stamp`] when it last had this content.
    stamp: i64,
    /// The [`checksum`] of its content, or its [`sample`] if it was taken under format 1.
    checksum: i64,
}

#[derive(Clone)]
struct Folder {
    path: PathBuf,
    format: &'static dyn Format,
    options: Options,
    most_files: usize,
    fields: Fields,
    is_inferred: bool,
}

struct Watcher {
    folder: Folder,
    taken: HashMap<String, Taken>,
    /// The files that were found unchanged under a new stamp, which the next batch stores.
    restamped: HashMap<String, Taken>,
}

/// Files that are yet to be read.
#[derive(Default)]
struct Listing {
    ready: Vec<(Found, Metadata)>,
    /// Those after them, which are too many or come after one that is being written.
    waiting: usize,
    held_open: Option<PathBuf>,
}

pub async fn source(format: &'static dyn Format, load: &Load<'_>) -> Result<Source> {
    let path: PathBuf = Path::new(load.path.strip_prefix("file://").unwrap_or(load.path)).components().collect();
    let path = path.strip_prefix(".").ok().filter(|rest| *rest != "").unwrap_or(&path).to_owned();
    base::guard::check_tree(&path).at(load.path.span())?;
    let (name, watch) = (format!("the folder `{}`", path.display()), WatchOptions::read(load.options)?);
    let mut options = load.options.without(&[WatchOptions::SPECS]);
    // Later files could spell their values otherwise, so the first ones do not decide between day and month.
    if takes_option(format, "inferSpellings") && options.get("inferSpellings").is_none() {
        options.insert("inferSpellings".into(), "false".into())?;
    }
    let most_files = watch.most_files.max(1);
    let mut folder =
        Folder { path, format, options, most_files, fields: Fields::empty(), is_inferred: watch.schema.is_none() };
    let stored = load.checkpoints.iter().find_map(|checkpoint| stored_schema(checkpoint, &name));
    folder.fields = match watch.schema.or(stored.map(|stored| stored.as_str().into())) {
        Some(schema) => data::parse_schema(&schema, load.runner.clock().timezone()).at(schema.span())?,
        None => folder.infer(load.runner).await.at(load.path.span())?,
    };
    let inferred = folder.is_inferred.then(|| types::schema_text(&folder.fields));
    Ok(Source { name, fields: folder.fields.clone(), inferred, span: load.span, opener: Box::new(folder) })
}

fn takes_option(format: &dyn Format, name: &str) -> bool {
    format.options().into_iter().flatten().any(|spec| spec.name() == name)
}

/// Gives a number that changes whenever a file is written or replaced. A program can set a file's time of
/// modification back, but not the time of its inode's last change.
fn stamp(file: &Metadata) -> i64 {
    let parts = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec(), file.ino() as i64];
    hash(parts.map(i64::to_le_bytes).as_flattened()).into()
}

fn checksum(input: &Input) -> Result<i64> {
    let mut crc = flate2::Crc::new();
    for start in (0..input.size).step_by(CHECKSUM_BLOCK_BYTES as usize) {
        crc.update(&input.bytes(start..input.size.min(start + CHECKSUM_BLOCK_BYTES))?);
    }
    Ok(crc.sum().into())
}

fn sample(input: &Input) -> Result<i64> {
    let (start, end) = (0..input.size.min(SAMPLE_BYTES), input.size.saturating_sub(SAMPLE_BYTES)..input.size);
    Ok(i64::from(hash(&input.bytes(start)?)) << 31 ^ i64::from(hash(&input.bytes(end)?)))
}

/// A field of `found` that `known` has no place for.
fn new_field(found: &DataType, known: &DataType) -> Option<String> {
    match (found, known) {
        (DataType::List(found), DataType::List(known)) => new_field(found.data_type(), known.data_type()),
        (DataType::Struct(found), DataType::Struct(known)) => {
            found.iter().find_map(|field| match types::position(known, field.name()) {
                Some(at) => {
                    new_field(field.data_type(), known[at].data_type()).map(|inner| format!("{}.{inner}", field.name()))
                }
                None => Some(field.name().clone()),
            })
        }
        _ => None,
    }
}

impl Folder {
    /// The files that have content and a name for data, in name order.
    fn files(&self) -> Result<impl Iterator<Item = (Found, Metadata)> + use<>> {
        let is_data =
            |(path, _): &Found| !UNFINISHED.iter().any(|end| path.to_string_lossy().to_lowercase().ends_with(end));
        let files = files::read::find(&self.path)?.into_iter().filter(is_data);
        Ok(files
            .filter_map(|found| fs::metadata(&found.0).ok().filter(|file| file.len() > 0).map(|file| (found, file))))
    }

    async fn load(
        &self,
        inputs: &[Arc<Input>],
        options: &Options,
        is_trial: bool,
        runner: &dyn Runner,
    ) -> Result<LogicalPlan> {
        self.format.load(files::Load { inputs: inputs.to_vec(), options, runner, is_check: is_trial }).await
    }

    async fn infer(&self, runner: &dyn Runner) -> Result<Fields> {
        let written = open_for_writing();
        let whole = self.files()?.filter(|(_, file)| !written.contains(&(file.dev(), file.ino())));
        let inputs = whole.map(|((path, partition), _)| Input::open(&path, partition)).collect::<Result<Vec<_>>>()?;
        if inputs.is_empty() {
            return Err(error!("there are no files in `{}` yet, so its columns are unknown", self.path.display())
                .hint(r#"give them, as in schema="id string, ts timestamp""#));
        }
        let table = self.load(&inputs, &self.options, true, runner).await?;
        data::parse_schema(&types::schema_text(table.schema().fields()), runner.clock().timezone())
    }

    async fn read(&self, inputs: &[Arc<Input>], runner: &dyn Runner) -> Result<Rows> {
        let (known, mut options) = (DataType::Struct(self.fields.clone()), self.options.clone());
        if self.is_inferred {
            let found = self.load(inputs, &options, true, runner).await?.schema().fields().clone();
            if let Some(name) = new_field(&DataType::Struct(found), &known) {
                return Err(error!(
                    "a file from {} on has the column `{name}`, which the stream's first files lacked",
                    inputs[0].name
                )
                .hint(format!("give `schema`, with it or without it; it was: {}", types::schema_text(&self.fields))));
            }
        }
        if takes_option(self.format, "schema") {
            options.insert("schema".into(), types::schema_text(&self.fields).as_str().into())?;
        }
        let table = self.load(inputs, &options, false, runner).await?;
        let Ordered { plan, keys, .. } = Ordered::of(&table)?;
        let positions = keys.first().map(|(name, _)| column(name).alias(ARRIVAL));
        let mut batches = runner.stream(plan::project(plan, plan::columns(&table).chain(positions))?).await?;
        let mut rows = arrived_rows(&self.fields, runner);
        let (wanted, caster) =
            (DataType::Struct(rows.schema.fields().clone()), Caster::new(runner.clock().timezone(), Strictness::Exact));
        while let Some(batch) = batches.try_next().await? {
            let fitted = conform(&(Arc::new(StructArray::from(batch)) as ArrayRef), &wanted, &caster, None);
            let fitted = fitted.map_err(|error| error.within(format_args!("a file from {} on", inputs[0].name)))?;
            rows.push(fitted.as_struct().columns().to_vec(), fitted.len())?;
        }
        Ok(rows)
    }
}

#[async_trait]
impl Opener for Folder {
    async fn open(&self, _: Option<Value>, taken: &Store, _: &dyn Runner) -> Result<Box<dyn Feed>> {
        let mut watcher = Watcher { folder: self.clone(), taken: HashMap::new(), restamped: HashMap::new() };
        for entries in taken.scan(0, i64::MIN..NEVER) {
            let entries = entries?.0;
            let values = &entries.columns()[Entries::FIRST_VALUE..];
            for (row, path) in values[0].as_string_view().iter().flatten().enumerate() {
                let [size, stamp, checksum] = [1, 2, 3].map(|at| values[at].as_primitive::<Int64Type>().value(row));
                watcher.taken.insert(path.to_owned(), Taken { path: path.to_owned(), size, stamp, checksum });
            }
        }
        Ok(Box::new(watcher))
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

impl Taken {
    pub fn store(files: &[Self], store: &mut Store) -> Result<()> {
        let paths = |order: &[u32]| {
            Arc::new(StringViewArray::from_iter_values(order.iter().map(|&at| &files[at as usize].path))) as ArrayRef
        };
        let keys = Keys::of(&[paths(&Vec::from_iter(0..files.len() as u32))], files.len())?;
        let numbers = |of: fn(&Self) -> i64| {
            Arc::new(Int64Array::from_iter_values(keys.firsts.iter().map(|&at| of(&files[at as usize])))) as ArrayRef
        };
        let values = vec![
            paths(&keys.firsts),
            numbers(|file| file.size),
            numbers(|file| file.stamp),
            numbers(|file| file.checksum),
        ];
        store.put(&keys, |_| NEVER, values)
    }

    /// Refuses other content under this file's name. A copy or a `touch` passes.
    fn check_same(&self, input: &Input) -> Result<()> {
        if self.size != input.size as i64 || (self.checksum != sample(input)? && self.checksum != checksum(input)?) {
            return Err(error!("{} was changed after the stream had read its {} bytes", self.path, self.size).hint(
                "move it out of the folder, and add any new rows under a new name; \
                 to add a file safely, write it under a name that starts with `.` and rename it",
            ));
        }
        Ok(())
    }
}

impl Watcher {
    fn list(&mut self) -> Result<Listing> {
        let (mut listing, mut bytes, written) = (Listing::default(), 0, std::cell::LazyCell::new(open_for_writing));
        for (found, file) in self.folder.files()? {
            if let Some(taken) = self.taken.get_mut(&*found.0.to_string_lossy()) {
                if taken.stamp != stamp(&file) || taken.size != file.len() as i64 {
                    taken.check_same(&*Input::open(&found.0, Vec::new())?)?;
                    taken.stamp = stamp(&file);
                    self.restamped.insert(taken.path.clone(), taken.clone());
                }
                continue;
            }
            let age = SystemTime::now().duration_since(file.modified()?).unwrap_or_else(|ahead| ahead.duration());
            let has_room =
                listing.waiting == 0 && listing.ready.len() < self.folder.most_files && bytes < MOST_BATCH_BYTES;
            if has_room && age >= SETTLING {
                if !written.contains(&(file.dev(), file.ino())) {
                    bytes += file.len();
                    listing.ready.push((found, file));
                    continue;
                }
                listing.held_open = Some(found.0);
            }
            listing.waiting += 1;
        }
        Ok(listing)
    }
}

#[async_trait]
impl Feed for Watcher {
    fn position(&self) -> Value {
        self.taken.len().into()
    }

    async fn next(&mut self, runner: &dyn Runner) -> Result<Arrival> {
        let Listing { ready, waiting, held_open } = self.list()?;
        let (mut inputs, mut taken, mut lag) = (Vec::new(), Vec::new(), (waiting + ready.len()) as u64);
        for ((path, partition), listed) in ready {
            let input = Input::open(&path, partition)?;
            if input.size != listed.len() {
                break;
            }
            taken.push(Taken {
                path: input.name.clone(),
                size: input.size as i64,
                stamp: stamp(&listed),
                checksum: checksum(&input)?,
            });
            inputs.push(input);
            lag -= 1;
        }
        let rows = if inputs.is_empty() { None } else { Some(self.folder.read(&inputs, runner).await?) };
        self.taken.extend(taken.iter().map(|file| (file.path.clone(), file.clone())));
        if rows.is_some() {
            taken.extend(std::mem::take(&mut self.restamped).into_values());
        }
        let note =
            held_open.map(|path| format!("waiting for {}, which a program has open for writing", path.display()));
        Ok(Arrival { rows, position: self.position(), lanes: vec![Lane::new("files", lag)], lag, taken, note })
    }
}
