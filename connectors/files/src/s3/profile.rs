//! A profile in the AWS tools' files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use base::{Result, error, guard};
use ini::{Ini, ParseOption};

const DEFAULT: &str = "default";
/// With one of these settings, the AWS tools get a profile's keys from elsewhere.
const INDIRECT: [&str; 4] = ["role_arn", "credential_process", "sso_session", "sso_start_url"];

pub struct Profile {
    name: String,
    settings: HashMap<String, String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads the file that a variable names, or else the one of this `name` in `~/.aws`. A missing file is empty.
fn read(variable_name: &str, name: &str) -> Result<Ini> {
    let usual = || Some(std::env::home_dir()?.join(".aws").join(name));
    let Some(path) = variable(variable_name).map(PathBuf::from).or_else(usual) else { return Ok(Ini::new()) };
    let syntax = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    match Ini::load_from_file_opt(&path, syntax) {
        Ok(file) => Ok(file),
        Err(ini::Error::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(Ini::new()),
        Err(error) => Err(base::Error::from(error).within(format_args!("cannot read {}", path.display()))),
    }
}

impl Profile {
    /// Finds the profile of this `name`, or else the usual one. Returns None if no name is given, here or in
    /// `AWS_PROFILE`, and there is no default profile.
    pub fn find(name: Option<&str>) -> Result<Option<Self>> {
        if !guard::allows_env() {
            let refusal = error!("profiles are off on this server").hint("give keys, or start it with --allow-env");
            return if name.is_some() { Err(refusal) } else { Ok(None) };
        }
        let named = name.map(str::to_owned).or_else(|| variable("AWS_PROFILE"));
        let name = named.as_deref().unwrap_or(DEFAULT);
        let config = read("AWS_CONFIG_FILE", "config")?;
        let credentials = read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
        // A later section's settings win.
        let sections = [
            config.section(Some(DEFAULT)).filter(|_| name == DEFAULT),
            config.section(Some(format!("profile {name}"))),
            credentials.section(Some(name)),
        ];
        if sections.iter().all(Option::is_none) {
            return if named.is_some() { Err(error!("there is no AWS profile `{name}`")) } else { Ok(None) };
        }
        let settings = sections.into_iter().flatten().flat_map(|section| section.iter());
        let settings = settings.map(|(key, value)| (key.to_ascii_lowercase(), value.to_owned())).collect();
        Ok(Some(Self { name: name.to_owned(), settings }))
    }

    pub fn get(&self, setting: &str) -> Option<&str> {
        self.settings.get(setting).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Refuses a profile that does not hold its own keys. Those beside a role belong to another identity.
    pub fn check_keys(&self) -> Result<()> {
        let name = &self.name;
        let has_keys = self.get("aws_access_key_id").is_some();
        match INDIRECT.into_iter().find(|setting| self.get(setting).is_some()) {
            Some(setting) if setting == "role_arn" || !has_keys => {
                Err(error!("the AWS profile `{name}` gets its keys through `{setting}`, which Tailrace cannot follow")
                    .hint(format!(
                        "`aws configure export-credentials --profile {name} --format env` gives them as variables"
                    )))
            }
            _ if !has_keys => Err(error!("the AWS profile `{name}` has no keys")
                .hint("add them to it, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give `credentials`")),
            _ => Ok(()),
        }
    }
}
