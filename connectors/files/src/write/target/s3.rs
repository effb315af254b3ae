//! A save's target on S3, and how the staged uploads are published there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::options::SaveMode;
use base::{Result, error};
use object_store::ObjectMeta;

use super::rules::{self, Existing, Kind, Rules};
use crate::paths::{is_hidden, partitions};
use crate::read::Input;
use crate::s3::listing::Listing;
use crate::s3::manifest::{Hidden, Manifest};
use crate::s3::object::{self, Object};
use crate::s3::runtime::wait;
use crate::s3::upload::{Staging, Ticket};
use crate::s3::{Location, concurrently, errors, markers};

pub struct Target {
    location: Location,
    /// The object that was at the path when the save began. If there was none, `inside` has the objects of the folder.
    file: Option<ObjectMeta>,
    inside: BTreeMap<PathBuf, ObjectMeta>,
    needed_later: Vec<Arc<Input>>,
}

fn relative(folder: &Location, file: &ObjectMeta) -> Option<PathBuf> {
    file.location.as_ref().strip_prefix(&folder.prefix()).map(PathBuf::from)
}

fn name_of(file: &Path) -> &str {
    file.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl Existing for Target {
    fn kind(&self) -> Option<Kind> {
        if self.file.is_some() { Some(Kind::File) } else { (!self.inside.is_empty()).then_some(Kind::Folder) }
    }

    fn data_files(&self) -> Result<Vec<PathBuf>> {
        let is_data = |file: &&PathBuf| !file.iter().any(|name| is_hidden(&name.to_string_lossy()));
        Ok(self.inside.keys().filter(is_data).cloned().collect())
    }

    fn part_files(&self) -> Result<Vec<PathBuf>> {
        self.check_saved(self.inside.keys())?;
        self.data_files()
    }

    fn open_inside(&self, files: &[PathBuf]) -> Result<Vec<Arc<Input>>> {
        let objects = files.iter().filter_map(|file| self.inside.get(file));
        Input::of_objects(objects.map(|file| (Object::new(&self.location, file), Vec::new())).collect())
    }

    fn check_markers(&self, is_file: bool) -> Result<()> {
        let path = Path::new(&self.location.key);
        let own = if is_file { path.parent() } else { Some(path) };
        let inside = self.inside.values().filter_map(|file| Path::new(file.location.as_ref()).parent());
        wait(markers::check(&self.location, inside.chain(own).collect()))
    }
}

impl Target {
    pub fn new(location: Location, needed_later: &[Arc<Input>]) -> Result<Self> {
        let file = wait(location.head())?;
        let mut inside = BTreeMap::new();
        if file.is_none() {
            let objects = wait(Listing::of(&location, &location.prefix()))?.visible;
            inside = objects.into_iter().filter_map(|file| Some((relative(&location, &file)?, file))).collect();
        }
        Ok(Self { location, file, inside, needed_later: needed_later.to_vec() })
    }

    /// Refuses any file that a save would not have put in the folder.
    fn check_saved<'a>(&self, files: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let is_saved = |file: &&PathBuf| {
            let mut folders = file.parent().into_iter().flatten();
            folders.all(|folder| partitions::parse(&folder.to_string_lossy()).is_some())
                && (rules::is_part(name_of(file)) || rules::is_marker(name_of(file)))
        };
        match files.into_iter().find(|file| !is_saved(file)) {
            Some(file) => Err(rules::not_saved(self.location.join(file))),
            None => Ok(()),
        }
    }

    pub fn stage(&self, rules: &Rules) -> Staging {
        Staging::new(&self.location, rules.is_file)
    }

    pub fn open(&self) -> Result<Option<Arc<Input>>> {
        let objects = self.file.iter().map(|file| (Object::new(&self.location, file), Vec::new()));
        Ok(Input::of_objects(objects.collect())?.pop())
    }

    pub fn commit(&self, rules: &Rules, mut staged: Staging, files: &[PathBuf]) -> Result<()> {
        let tickets = wait(staged.tickets(files))?;
        self.keep_what_is_needed(rules, files)?;
        match &tickets[..] {
            [ticket] if rules.is_file => wait(self.publish_file(rules, ticket))?,
            _ => wait(self.publish_folder(rules, files, &tickets))?,
        }
        staged.note_published(files);
        Ok(())
    }

    /// Copies the objects that this save replaces and later statements read, since S3 has no open files that outlast
    /// their names.
    fn keep_what_is_needed(&self, rules: &Rules, files: &[PathBuf]) -> Result<()> {
        let replaces = rules.replaces(files);
        let prefix = self.location.prefix();
        let goes = |object: &&Object| {
            let Location { bucket, key } = &object.location;
            let is_in_folder = || key.strip_prefix(&prefix).is_some_and(|file| replaces(Path::new(file)));
            bucket.name == self.location.bucket.name
                && if rules.is_file { *key == self.location.key } else { is_in_folder() }
        };
        let needed: Vec<_> = self.needed_later.iter().filter_map(|input| input.object()).filter(goes).collect();
        object::keep(&needed).map_err(|error| error.within("cannot copy what later statements read"))
    }

    async fn publish_file(&self, rules: &Rules, ticket: &Ticket) -> Result<()> {
        let bucket = &self.location.bucket;
        let store = match rules.mode {
            SaveMode::Overwrite => bucket.store()?,
            _ => bucket.conditional_store(self.file.as_ref().and_then(|file| file.e_tag.as_deref()))?,
        };
        let explain = |failure| if errors::is_conflict(&failure) { rules.lost_race() } else { bucket.explain(failure) };
        ticket.complete(&store).await.map_err(explain)
    }

    async fn publish_folder(&self, rules: &Rules, files: &[PathBuf], tickets: &[Ticket]) -> Result<()> {
        let hidden = |file: &PathBuf, upload| Hidden { file: file.to_string_lossy().into_owned(), upload };
        let new = files.iter().zip(tickets).map(|(file, ticket)| hidden(file, Some(ticket.id.clone())));
        let bucket = &self.location.bucket;
        let mut manifest = Manifest::begin(&self.location, new.collect()).await?;
        let publish = async {
            let store = bucket.store()?;
            let old = self.replaced(rules, files).await?;
            let completions = tickets
                .iter()
                .map(|ticket| async { ticket.complete(&store).await.map_err(|failure| bucket.explain(failure)) });
            concurrently(completions).await?;
            manifest.commit(old.iter().map(|file| hidden(file, None)).collect()).await
        };
        if let Err(error) = publish.await {
            // If this fails too, the files stay hidden until the next save deletes them.
            manifest.roll_back().await.ok();
            return Err(error);
        }
        manifest.tidy().await.map_err(|error| {
            error!("the new files are published, but old ones could not be deleted: {}", error.message())
                .hint("Tailrace reads only the new ones; other tools see both until the next save to the folder")
        })
    }

    /// Returns the files that this save removes. Call it after [`Manifest::begin`], when no other save can publish.
    async fn replaced(&self, rules: &Rules, new: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if rules.mode == SaveMode::Append {
            return Ok(self.inside.keys().filter(|file| *file == rules::SUMMARY).cloned().collect());
        }
        let Listing { visible, hidden } = Listing::of(&self.location, &self.location.prefix()).await?;
        if rules.mode != SaveMode::Overwrite && !visible.is_empty() {
            return Err(rules.lost_race());
        }
        let mut old: Vec<_> = visible.iter().chain(&hidden).filter_map(|file| relative(&self.location, file)).collect();
        let replaces = rules.replaces(new);
        self.check_saved(&old)?;
        old.retain(|file| replaces(file));
        Ok(old)
    }
}
