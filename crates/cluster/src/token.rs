//! The token of a cluster on one machine, in a file that only its owner can read.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::{Error, Result, error};
use ring::rand::{SystemRandom, generate};

const FILE_VARIABLE: &str = "TAILRACE_CLUSTER_TOKEN_FILE";
const FILE_NAME: &str = ".tailrace_cluster_token";

pub fn default_path() -> Result<PathBuf> {
    let named = std::env::var_os(FILE_VARIABLE).map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(FILE_NAME))).ok_or_else(|| {
        error!("there is no home folder to keep the cluster's token in").hint(format!("set {FILE_VARIABLE} to a path"))
    })
}

/// Reads the token, and first makes the file if there is none.
pub fn read_or_create(path: &Path) -> Result<String> {
    let unusable = |error: Error| {
        let error = error.within(format_args!("cannot use the cluster's token file {}", path.display()));
        if error.advice().is_some() { error } else { error.hint(format!("set {FILE_VARIABLE} to another path")) }
    };
    if !path.exists() {
        create(path).map_err(unusable)?;
    }
    read(path).map_err(unusable)
}

/// Writes a new token. The file appears whole and private. If several processes start at once, the first token wins.
fn create(path: &Path) -> Result<()> {
    let bytes: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| error!("there are no random numbers"))?.expose();
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    writeln!(file, "{}", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(&path) {
        Err(refusal) if refusal.error.kind() != ErrorKind::AlreadyExists => Err(refusal.error.into()),
        _ => Ok(()),
    }
}

fn read(path: &Path) -> Result<String> {
    let mut file = File::open(path)?;
    let about = file.metadata()?;
    if about.uid() != rustix::process::geteuid().as_raw() || about.mode() & 0o077 != 0 {
        return Err(error!("other users can read or change it")
            .hint("delete it, and start the scheduler and the executors again; they make a new one"));
    }
    let mut token = String::new();
    file.read_to_string(&mut token)?;
    Ok(token.trim().to_owned())
}
