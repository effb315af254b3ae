//! Finds how to reach a bucket, from a statement's options, then the AWS variables, then a profile in `~/.aws`.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use base::options::{Declared, Options};
use base::{Result, Secrets, bail, choice, error, options};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::{ClientOptions, HeaderMap};
use serde::{Deserialize, Serialize};

use super::profile::Profile;
use super::transport::{Connector, RETRIES, TIMEOUT};

const MAX_CLIENTS: usize = 64;

options! {
    pub struct S3Options {
        /// The URL of a server other than Amazon's. Default: `AWS_ENDPOINT_URL_S3` or `AWS_ENDPOINT_URL`.
        "endpoint" endpoint: Option<String>,
        /// The bucket's region. Default: `AWS_REGION`, `AWS_DEFAULT_REGION` or `us-east-1`.
        "region" region: Option<String>,
        /// With `secretKey`, takes the place of all credentials in the environment. Default: `AWS_ACCESS_KEY_ID`.
        "accessKey" access_key: Option<String>,
        /// Default: `AWS_SECRET_ACCESS_KEY`.
        "secretKey" secret_key: Option<String>,
        /// For temporary keys. Default: `AWS_SESSION_TOKEN`.
        "sessionToken" session_token: Option<String>,
        /// A profile in `~/.aws`, whose keys take the place of those in the environment. Default, where there are no
        /// other credentials: `AWS_PROFILE`, or `default`.
        "profile" profile: Option<String>,
        /// In place of keys: `instance` asks the EC2 metadata service for the machine's role, and `anonymous` signs
        /// nothing, for a public bucket.
        "credentials" credentials: Option<Keyless>,
    }
}

choice! {
    pub enum Keyless {
        Instance = "instance",
        Anonymous = "anonymous",
    }
}

impl S3Options {
    /// Adds the secrets that a statement with these options could use. It runs before the options are checked.
    pub fn add_secrets(options: &Options, secrets: &mut Secrets) {
        for value in ["secretKey", "sessionToken"].iter().filter_map(|key| options.get(key)) {
            secrets.add(value);
        }
        let variables = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(std::env::var);
        for value in variables.iter().flatten() {
            secrets.add(value);
        }
        if let Ok(Some(profile)) = Profile::find(options.get("profile").map(|name| name.as_str())) {
            for value in KEYS[1..].iter().filter_map(|key| profile.get(key.as_ref())) {
                secrets.add(value);
            }
        }
    }
}

/// Settings by their names in `object_store`, which are those of the variables in lower case.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Settings(BTreeMap<String, String>);

const KEYS: [Setting; 3] = [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token];
/// A container's platform says where its credentials are by giving all the settings of one of these groups.
const ROLES: [&[Setting]; 3] = [
    &[Setting::WebIdentityTokenFile, Setting::RoleArn],
    &[Setting::ContainerCredentialsRelativeUri],
    &[Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
];

impl Settings {
    fn from_environment() -> Self {
        let known = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
            let setting: Setting = name.to_ascii_lowercase().parse().ok()?;
            Some((setting.as_ref().to_owned(), value.into_string().ok().filter(|value| !value.is_empty())?))
        });
        Self(known.collect())
    }

    fn get(&self, setting: Setting) -> Option<&str> {
        self.0.get(setting.as_ref()).map(String::as_str)
    }

    fn set(&mut self, setting: Setting, value: Option<String>) {
        match value.filter(|value| !value.is_empty()) {
            Some(value) => self.0.insert(setting.as_ref().to_owned(), value),
            None => self.0.remove(setting.as_ref()),
        };
    }

    fn region(&self) -> Option<&str> {
        self.get(Setting::Region).or(self.get(Setting::DefaultRegion))
    }

    fn endpoint(&self) -> Option<&str> {
        self.get(Setting::S3Endpoint).or(self.get(Setting::Endpoint))
    }

    fn has_credentials(&self) -> bool {
        let has = |group: &[Setting]| group.iter().all(|&setting| self.get(setting).is_some());
        has(&KEYS[..2]) || ROLES.into_iter().any(has)
    }

    /// Fills the `options` from the profile that they name, or from the usual one if nothing else gives credentials.
    fn apply_profile(&self, options: &mut S3Options) -> Result<()> {
        let is_given = options.access_key.is_some() || options.secret_key.is_some() || options.credentials.is_some();
        if options.profile.is_some() && is_given {
            bail!("give only one of keys, `profile` and `credentials`");
        }
        let has_others = is_given || self.has_credentials() || self.get(Setting::AccessKeyId).is_some();
        if options.profile.is_none() && has_others {
            return Ok(());
        }
        let Some(profile) = Profile::find(options.profile.as_deref())? else { return Ok(()) };
        profile.check_keys()?;
        [options.access_key, options.secret_key, options.session_token] =
            KEYS.map(|key| profile.get(key.as_ref()).map(str::to_owned));
        if options.region.is_none() && self.region().is_none() {
            options.region = profile.get("region").map(str::to_owned);
        }
        if options.endpoint.is_none() && self.endpoint().is_none() {
            options.endpoint = profile.get("endpoint_url").map(str::to_owned);
        }
        Ok(())
    }

    /// Chooses the credentials. Without any, `object_store` asks the metadata service, which only `instance` may allow.
    fn set_credentials(&mut self, options: S3Options) -> Result<()> {
        if options.credentials == Some(Keyless::Instance) && !base::guard::allows_env() {
            return Err(
                error!("the machine's role is off on this server").hint("give keys, or start it with --allow-env")
            );
        }
        let mut given = [options.access_key, options.secret_key, options.session_token];
        let gives_keys = given.iter().any(Option::is_some);
        if gives_keys && options.credentials.is_some() {
            bail!("give either keys or `credentials`");
        }
        if options.credentials == Some(Keyless::Anonymous) {
            self.set(Setting::SkipSignature, Some("true".into()));
            given = [Some("unused".into()), Some("unused".into()), None];
        }
        if gives_keys || options.credentials.is_some() {
            for setting in ROLES.concat() {
                self.set(setting, None);
            }
            for (setting, value) in KEYS.into_iter().zip(given) {
                self.set(setting, value);
            }
        }
        if !self.has_credentials() && options.credentials.is_none() {
            return Err(error!("S3 needs both an access key and a secret key").hint(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give `accessKey` and `secretKey`, or a `profile`; \
                 credentials=\"instance\" uses an EC2 machine's role, and \"anonymous\" reads a public bucket",
            ));
        }
        Ok(())
    }

    /// Refuses settings that cannot stand in a URL or a header, since `object_store` would panic at them.
    fn check(&self) -> Result<()> {
        if KEYS.into_iter().filter_map(|key| self.get(key)).any(|key| key.chars().any(char::is_control)) {
            bail!("a key for S3 has a line break or another control character in it");
        }
        if let Some(region) = self.get(Setting::Region).filter(|region| !is_name(region)) {
            bail!("`{region}` is not the name of a region");
        }
        let is_url = |text: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || ":/.-_[]".contains(c);
            text.chars().all(is_plain)
                && url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        };
        match self.endpoint().filter(|endpoint| !is_url(endpoint)) {
            Some(endpoint) => Err(error!("`{endpoint}` is not the URL of an S3 server")
                .hint("write it as https://host or http://host:9000")),
            None => Ok(()),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

/// A bucket and the settings that reach it. Its serialized form holds the credentials; `Debug` shows only its name.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bucket {
    pub name: String,
    settings: Arc<Settings>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Bucket {
    pub fn new(name: &str, options: &Options) -> Result<Self> {
        if !is_name(name) {
            return Err(error!("`s3://{name}/` does not name a bucket").hint("write the path as s3://bucket/folder"));
        }
        let mut options = S3Options::read(options)?;
        let mut settings = Settings::from_environment();
        settings.apply_profile(&mut options)?;
        settings.set(Setting::Region, options.region.clone().or(settings.region().map(str::to_owned)));
        settings.set(Setting::DefaultRegion, None);
        settings.set(Setting::S3Endpoint, options.endpoint.clone().or(settings.endpoint().map(str::to_owned)));
        settings.set_credentials(options)?;
        settings.check()?;
        Ok(Self { name: name.to_owned(), settings: settings.into() })
    }

    /// Returns the server's name, as messages show it.
    pub fn server(&self) -> &str {
        self.settings.endpoint().unwrap_or("Amazon S3")
    }

    fn builder(&self, client: ClientOptions, connector: Connector) -> Result<AmazonS3Builder> {
        let client = client.with_timeout(TIMEOUT).with_allow_http(self.server().starts_with("http:"));
        let builder =
            AmazonS3Builder::new().with_client_options(client).with_http_connector(connector).with_retry(RETRIES);
        let add = |builder: AmazonS3Builder, (name, value): (&String, &String)| {
            Ok::<_, base::Error>(builder.with_config(name.parse()?, value))
        };
        Ok(self.settings.0.iter().try_fold(builder, add)?.with_bucket_name(&self.name))
    }

    /// Returns a cached client, whose connections all files of the bucket share.
    pub fn store(&self) -> Result<AmazonS3> {
        static CLIENTS: LazyLock<Mutex<HashMap<Bucket, AmazonS3>>> = LazyLock::new(Mutex::default);
        let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(self) {
            return Ok(client.clone());
        }
        if clients.len() == MAX_CLIENTS {
            clients.clear();
        }
        let client = self.builder(ClientOptions::new(), Connector { is_known: false })?.build()?;
        clients.insert(self.clone(), client.clone());
        Ok(client)
    }

    /// Returns a client that writes an object only if it has this ETag or, given None, only if it does not exist.
    /// `object_store` has no other way to complete an upload on a condition.
    pub fn conditional_store(&self, etag: Option<&str>) -> Result<AmazonS3> {
        let mut headers = HeaderMap::new();
        headers.insert(if etag.is_some() { "if-match" } else { "if-none-match" }, etag.unwrap_or("*").parse()?);
        let builder = self.builder(ClientOptions::new().with_default_headers(headers), Connector { is_known: true })?;
        Ok(builder.with_credentials(self.store()?.credentials().clone()).build()?)
    }
}
