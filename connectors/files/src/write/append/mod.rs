//! Checks that new files can stand beside those that a folder has, so that a load still reads them all rightly.
//!
//! An append is checked before it writes. A dynamic overwrite is checked once it knows which files stay. Both are
//! checked again before they publish, against the files that other saves have added meanwhile.

mod sample;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::options::{Name, Options};
use base::{Result, bail, error, names};
use datafusion::arrow::datatypes::Fields;
use runtime::plan::Runner;
pub(crate) use sample::check as check_sample;

use crate::options::Compression;
use crate::paths::partitions;
use crate::read::Input;
use crate::write::target::rules::is_part;
use crate::{FORMATS, FileFormat};

/// Opens some of the existing files. It leaves out any that have gone.
pub type Open<'a> = dyn Fn(&[PathBuf]) -> Result<Vec<Arc<Input>>> + Sync + 'a;

/// Rows that are about to join existing files.
pub struct Append<'a> {
    pub format: &'a dyn FileFormat,
    pub options: &'a Options,
    /// The columns of the new files, in the types in which they are stored.
    pub fields: &'a Fields,
    /// The existing files, relative to the target. For a target that is one file, this is the empty path.
    pub files: &'a [PathBuf],
    pub open: &'a Open<'a>,
    pub runner: &'a dyn Runner,
}

impl Append<'_> {
    fn is_to_one_file(&self) -> bool {
        self.files.first().is_some_and(|file| file == "")
    }

    pub(super) async fn check(&self) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        for file in self.files {
            self.check_name(file)?;
        }
        self.format.check_append(self).await
    }

    /// Refuses a file whose name says that it has another format.
    fn check_name(&self, file: &Path) -> Result<()> {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let bare = name.strip_suffix(Compression::of_name(&name).suffix()).unwrap_or(&name);
        let extension = bare.rsplit_once('.').map_or("", |(_, extension)| extension);
        let known = FORMATS.iter().find(|format| format.extensions().contains(&extension)).map(|format| format.name());
        match known.or(["orc", "avro"].into_iter().find(|other| *other == extension)) {
            // People give endings such as `.txt` and `.log` to any kind of text.
            Some("text") if !is_part(&name) => Ok(()),
            Some(other) if other != self.format.name() => Err(error!(
                "it holds {other} files, such as {}, and this save writes {}",
                file.display(),
                self.format.name()
            )
            .hint("save in the same format, or to another path")),
            _ => Ok(()),
        }
    }
}

/// Refuses existing files that are partitioned differently from the new ones, since a load would find columns missing
/// from some.
pub fn check_layout(files: &[PathBuf], target: &Path, partition_by: &[Name]) -> Result<()> {
    let has_other_layout = |file: &&PathBuf| {
        let keys =
            file.parent().into_iter().flatten().filter_map(|folder| partitions::parse(&folder.to_string_lossy()));
        !keys.map(|(key, _)| names::fold(&key)).eq(partition_by.iter().map(|name| names::fold(&name.text)))
    };
    if let Some(file) = files.iter().find(has_other_layout) {
        bail!(
            "{} is partitioned by other columns than `partitionBy` gives: it holds {}",
            target.display(),
            file.display()
        );
    }
    Ok(())
}
