//! A watched folder. Each file is taken once, whole, when nothing is writing it any more.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base::options::{Declared, Options};
use base::{At, Result, Secrets, Text, error, options};
use connector::{
    ARRIVAL, Arrival, Connector, Context, Feed, FeedInfo, Format, Loads, Page, Partition, Place, ResourceId, Resume,
    Save, Section, Sink, Source, SpooledRows, arrived_rows, async_trait,
};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Fields, Int64Type};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use operators::Ordered;
use runtime::plan::{self, Runner, column};
use runtime::stable_hash;
use serde_json::Value;
use types::tree::conform;
use types::{Caster, Strictness};

use super::sink::FileSink;
use super::{check_save, stream_path};
use crate::options::FolderOptions;
use crate::read::{self, Found, Input, open_for_writing};
use crate::{FileFormat, Load, format_named};

/// A file that was changed more lately than this may be changed again.
const SETTLING: Duration = Duration::from_millis(500);
const MAX_BATCH_BYTES: u64 = 256 << 20;
const CHECKSUM_BLOCK_BYTES: u64 = 1 << 20;
/// A checkpoint of format 1 knew a file by its size and this much of its start and its end.
const SAMPLE_BYTES: u64 = 4096;
/// Programs write files under these endings, and rename them when they are done.
const UNFINISHED: [&str; 7] = [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "._copying_"];

options! {
    pub struct WatchOptions {
        /// The most files in one micro-batch, which also ends at 256 MB.
        "maxFilesPerTrigger" max_files: usize = "1000",
        /// The columns and their types. Default: those of the files that are there at the first start; a later file
        /// with another column is then an error.
        "schema" schema: Option<Text>,
    }
}

/// A file that a batch has read.
#[derive(Clone)]
struct TakenFile {
    path: String,
    size: i64,
    /// The file's [`stamp`] when it last had this content.
    stamp: i64,
    /// The [`checksum`] of its content, or its [`sample`] if it was taken under format 1.
    checksum: i64,
}

#[derive(Clone)]
struct Folder {
    resource: ResourceId,
    path: PathBuf,
    format: &'static dyn FileFormat,
    options: Options,
    max_files: usize,
    fields: Fields,
    is_inferred: bool,
}

struct Watcher {
    folder: Folder,
    taken: HashMap<String, TakenFile>,
    /// The files that were found unchanged under a new stamp, which the next batch stores.
    restamped: HashMap<String, TakenFile>,
}

/// The files that no batch has read yet.
#[derive(Default)]
struct Listing {
    ready: Vec<(Found, Metadata)>,
    /// How many files must wait, because the batch is full or because they or an earlier file may still be being
    /// written.
    waiting: usize,
    /// The file that holds up the rest, because a program has it open for writing.
    held_open: Option<PathBuf>,
}

/// Pairs each format of a watched folder with the file format that it holds.
const WATCHED: [(&str, &str); 3] = [("streamJson", "json"), ("streamCsv", "csv"), ("streamParquet", "parquet")];
const SUMMARY: &str = "A stream of the files that appear in a folder. It takes its file format's options too.";

fn file_format(place: &Place) -> Result<&'static dyn FileFormat> {
    format_named(WATCHED.iter().find(|(name, _)| *name == place.kind.text).map_or("", |(_, held)| held))
}

/// The connector that reads a folder's new files as a stream. A save in one of its formats is a plain save in the
/// matching file format.
pub struct WatchedFolders;

#[async_trait]
impl Connector for WatchedFolders {
    fn formats(&self) -> Vec<Format> {
        let describe = |(name, _)| Format {
            loads: Loads::Stream,
            partitioning: Some(FolderOptions::SPECS),
            ..Format::new(name, SUMMARY, &[WatchOptions::SPECS])
        };
        WATCHED.map(describe).into()
    }

    fn check_load(&self, _: &Format, place: &Place, _: &mut Secrets) -> Result<()> {
        let format = file_format(place)?;
        stream_path(&place.path)?;
        place.options.refuse_unknown(&[vec![WatchOptions::SPECS], format.options()].concat())?;
        WatchOptions::read(&place.options)?;
        format.check(&place.options)
    }

    fn check_save(&self, _: &Format, save: &Save, _: &mut Secrets) -> Result<()> {
        check_save(file_format(&save.place)?, &save.place)
    }

    async fn source(&self, place: &Place, context: &Context<'_>) -> Result<Box<dyn Source>> {
        Ok(Box::new(open_folder(place, context).await?))
    }

    async fn sink(&self, save: &Save, context: &Context<'_>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(FileSink::new(file_format(&save.place)?, save, context)?))
    }

    fn reference(&self) -> Vec<Section> {
        let title = format!("load {}", WATCHED.map(|(name, _)| name).join(", "));
        vec![Section::new(Page::Streams, title, SUMMARY, &[WatchOptions::SPECS])]
    }
}

async fn open_folder(place: &Place, context: &Context<'_>) -> Result<Folder> {
    let format = file_format(place)?;
    let path: PathBuf = stream_path(&place.path)?.components().collect();
    let path = match path.strip_prefix(".") {
        Ok(rest) if rest != "" => rest.to_owned(),
        _ => path.clone(),
    };
    base::guard::check_tree(&path).at(place.path.span())?;
    let resource = ResourceId::folder(&path)?;
    let watch = WatchOptions::read(&place.options)?;
    let mut options = place.options.without(&[WatchOptions::SPECS]);
    // Later files could spell their values otherwise, so the first ones do not decide between day and month.
    if takes_option(format, "inferSpellings") && options.get("inferSpellings").is_none() {
        options.insert("inferSpellings".into(), "false".into())?;
    }
    let max_files = watch.max_files.max(1);
    let is_inferred = watch.schema.is_none();
    let schema = watch.schema.or_else(|| Some(context.stored_schema(&resource)?.as_str().into()));
    let mut folder = Folder { resource, path, format, options, max_files, fields: Fields::empty(), is_inferred };
    folder.fields = match schema {
        Some(schema) => types::parse_schema(&schema, context.runner().clock().timezone()).at(schema.span())?,
        None => folder.infer(context.runner()).await.at(place.path.span())?,
    };
    Ok(folder)
}

fn takes_option(format: &dyn FileFormat, name: &str) -> bool {
    format.options().into_iter().flatten().any(|spec| spec.name() == name)
}

/// Gives a number that changes whenever a file is written or replaced. A program can set a file's time of
/// modification back, but not the time of its inode's last change.
fn stamp(file: &Metadata) -> i64 {
    let parts = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec(), file.ino() as i64];
    stable_hash(parts.map(i64::to_le_bytes).as_flattened()).into()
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
    Ok(i64::from(stable_hash(&input.bytes(start)?)) << 31 ^ i64::from(stable_hash(&input.bytes(end)?)))
}

/// Returns the path of a field that `found` has and `known` lacks, if there is one.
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
    /// Lists the data files that are not empty and have no [`UNFINISHED`] ending, in name order.
    fn files(&self) -> Result<impl Iterator<Item = (Found, Metadata)> + use<>> {
        let is_data =
            |(path, _): &Found| !UNFINISHED.iter().any(|end| path.to_string_lossy().to_lowercase().ends_with(end));
        let files = read::find(&self.path)?.into_iter().filter(is_data);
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
        self.format.table(Load { inputs: inputs.to_vec(), options, runner, is_check: is_trial }).await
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
        types::parse_schema(&types::schema_text(table.schema().fields()), runner.clock().timezone())
    }

    async fn read(&self, inputs: &[Arc<Input>], runner: &dyn Runner) -> Result<SpooledRows> {
        let known = DataType::Struct(self.fields.clone());
        let mut options = self.options.clone();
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
        let wanted = DataType::Struct(rows.schema.fields().clone());
        let caster = Caster::new(runner.clock().timezone(), Strictness::Exact);
        while let Some(batch) = batches.try_next().await? {
            let fitted = conform(&(Arc::new(StructArray::from(batch)) as ArrayRef), &wanted, &caster, None);
            let fitted = fitted.map_err(|error| error.within(format_args!("a file from {} on", inputs[0].name)))?;
            rows.push(fitted.as_struct().columns().to_vec(), fitted.len())?;
        }
        Ok(rows)
    }
}

#[async_trait]
impl Source for Folder {
    fn resource(&self) -> ResourceId {
        self.resource.clone()
    }

    fn feed_info(&self) -> Result<FeedInfo> {
        let mut info = FeedInfo::appending(self.fields.clone());
        info.inferred_schema = self.is_inferred.then(|| types::schema_text(&self.fields));
        Ok(info)
    }

    async fn feed(&self, resume: Resume, _: &dyn Runner) -> Result<Box<dyn Feed>> {
        let mut taken = HashMap::new();
        for files in resume.remembered {
            for (row, path) in files.column(0).as_string_view().iter().flatten().enumerate() {
                let [size, stamp, checksum] =
                    [1, 2, 3].map(|at| files.column(at).as_primitive::<Int64Type>().value(row));
                taken.insert(path.to_owned(), TakenFile { path: path.to_owned(), size, stamp, checksum });
            }
        }
        Ok(Box::new(Watcher { folder: self.clone(), taken, restamped: HashMap::new() }))
    }

    fn would_read(&self, other: &ResourceId) -> bool {
        let is_data = |below: &Path| !below.iter().any(|name| crate::paths::is_hidden(&name.to_string_lossy()));
        self.resource.path_to(other).is_some_and(is_data)
    }
}

impl TakenFile {
    /// Makes the rows by which the checkpoint remembers the files. Returns None if there are no files.
    fn batch(files: &[Self]) -> Result<Option<RecordBatch>> {
        if files.is_empty() {
            return Ok(None);
        }
        let numbers = |of: fn(&Self) -> i64| Arc::new(Int64Array::from_iter_values(files.iter().map(of))) as ArrayRef;
        Ok(Some(RecordBatch::try_from_iter([
            ("path", Arc::new(StringViewArray::from_iter_values(files.iter().map(|file| &file.path))) as ArrayRef),
            ("size", numbers(|file| file.size)),
            ("stamp", numbers(|file| file.stamp)),
            ("checksum", numbers(|file| file.checksum)),
        ])?))
    }

    /// Fails if the file's content differs from what was read. A copy or a `touch` passes.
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
        let mut listing = Listing::default();
        let mut bytes = 0;
        let written = std::cell::LazyCell::new(open_for_writing);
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
                listing.waiting == 0 && listing.ready.len() < self.folder.max_files && bytes < MAX_BATCH_BYTES;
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
        let mut inputs = Vec::new();
        let mut taken = Vec::new();
        let mut lag = (waiting + ready.len()) as u64;
        for ((path, partition), listed) in ready {
            let input = Input::open(&path, partition)?;
            if input.size != listed.len() {
                break;
            }
            taken.push(TakenFile {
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
        Ok(Arrival {
            rows,
            position: self.position(),
            partitions: vec![Partition::new("files", lag)],
            lag,
            remembered: TakenFile::batch(&taken)?,
            note,
        })
    }
}
