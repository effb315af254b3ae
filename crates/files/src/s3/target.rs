//! A save's target on S3, and how the staged uploads are published there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::options::SaveMode;
use base::{Result, error};
use object_store::ObjectMeta;

use super::listing::Listing;
use super::manifest::{Hidden, Manifest};
use super::object::{self, Object};
use super::runtime::wait;
use super::upload::{Staging, Ticket};
use super::{Location, errors, markers, side_by_side};
use crate::read::{Input, is_hidden, partitions};
use crate::write::target::rules::{self, Existing, Kind, Rules};

pub struct Target {
    location: Location,
    /// What stood there when the save began: one file, or else those in the folder.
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
        let (file, mut inside) = (wait(location.head())?, BTreeMap::new());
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
        files
            .into_iter()
            .find(|file| !is_saved(file))
            .map_or(Ok(()), |file| Err(rules::not_saved(self.location.join(file))))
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

    /// S3 has no open files that outlast their names, so what later statements read is copied before it goes.
    fn keep_what_is_needed(&self, rules: &Rules, files: &[PathBuf]) -> Result<()> {
        let (replaces, prefix) = (rules.replaces(files), self.location.prefix());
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
        let (bucket, mut manifest) = (&self.location.bucket, Manifest::begin(&self.location, new.collect()).await?);
        let publish = async {
            let (store, old) = (bucket.store()?, self.replaced(rules, files).await?);
            let completions = tickets
                .iter()
                .map(|ticket| async { ticket.complete(&store).await.map_err(|failure| bucket.explain(failure)) });
            side_by_side(completions).await?;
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

    /// The files that go, as the folder is now that it is this save's turn.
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
