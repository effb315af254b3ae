//! Turns a script's `kafka.` options into librdkafka's settings. Spark's scripts spell them as Java's client does.

use std::collections::BTreeMap;

use base::options::Family;
use base::{At, Result, Text, error, guard, options};
use rdkafka::ClientConfig;
use regex::Regex;

use crate::client::failure;

const SERVERS: &str = "bootstrap.servers";
/// Settings that would let a stream lose messages.
const RESERVED: [&str; 4] =
    ["auto.offset.reset", "enable.auto.commit", "enable.partition.eof", "delivery.report.only.error"];
/// The prefixes of the settings that load a library, run a command or fetch a URL.
const UNSAFE_PREFIXES: [&str; 5] =
    ["plugin.", "ssl.engine.", "ssl.providers", "sasl.kerberos.", "sasl.oauthbearer.token.endpoint"];
/// The suffixes of the settings that name a file or a folder.
const PATH_SUFFIXES: [&str; 3] = [".location", ".file", ".path"];
/// Each pair is another name for a setting, and the name used here. Given both, librdkafka would take either.
const ALIASES: [(&str, &str); 13] = [
    ("metadata.broker.list", SERVERS),
    ("request.required.acks", "acks"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("message.send.max.retries", "retries"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("max.request.size", "message.max.bytes"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
];
/// Settings that tune only the insides of Java's client.
const IGNORED: [&str; 4] = ["buffer.memory", "default.api.timeout.ms", "max.block.ms", "max.poll.records"];

options! {
    pub struct ClientOptions {
        /// A setting of librdkafka, or a common one of Java's client, such as `kafka.max.request.size`.
        /// `kafka.bootstrap.servers` is required. For TLS and SASL there are
        /// `kafka.security.protocol`, `kafka.ssl.ca.location`, `kafka.sasl.mechanism`, `kafka.sasl.username` and
        /// `kafka.sasl.password`; the last two are also read from Java's `kafka.sasl.jaas.config`.
        "kafka.SETTING" settings: Family<Text>,
    }
}

/// The script's settings, each under one name.
#[derive(Clone, Default)]
pub struct Settings(BTreeMap<String, String>);

impl ClientOptions {
    pub fn check(&self) -> Result<()> {
        self.settings().map(drop)
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for (key, value) in &self.settings.0 {
            settings.add(&key.to_ascii_lowercase(), value).at(value.span())?;
        }
        if settings.get(SERVERS).is_none() {
            return Err(error!("the option `kafka.{SERVERS}` is required")
                .hint("give the brokers' addresses, as in \"127.0.0.1:9092\""));
        }
        Ok(settings)
    }
}

impl Settings {
    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        confine(key, value)?;
        match key {
            _ if RESERVED.contains(&key) => {
                Err(error!("`kafka.{key}` cannot be set, since the checkpoint keeps the offsets")
                    .hint("say where to start with `startingOffsets`"))
            }
            _ if IGNORED.contains(&key) => Ok(()),
            "sasl.jaas.config" => self.add_login(value),
            "ssl.endpoint.identification.algorithm" if value.is_empty() => self.set(key, "none"),
            _ => self.set(ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name), value),
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        ClientConfig::new().set(key, value).create_native_config().map_err(failure)?;
        match self.0.insert(key.to_owned(), value.to_owned()) {
            Some(earlier) if earlier != value => Err(error!("two options give `kafka.{key}` different values")),
            _ => Ok(()),
        }
    }

    /// Reads the user and the password from an entry such as `PlainLoginModule required username=app password="x";`.
    fn add_login(&mut self, entry: &str) -> Result<()> {
        let option = Regex::new(r#"([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"']+))"#)?;
        let escape = Regex::new(r#"\\([\\"'])"#)?;
        for found in option.captures_iter(entry) {
            let (_, [name, value]) = found.extract();
            if matches!(name, "username" | "password") {
                self.set(&format!("sasl.{name}"), &escape.replace_all(value, "$1"))?;
            }
        }
        if self.get("sasl.username").is_none() || self.get("sasl.password").is_none() {
            return Err(error!("`kafka.sasl.jaas.config` must give a `username` and a `password`"));
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn servers(&self) -> &str {
        self.get(SERVERS).unwrap_or_default()
    }

    /// Puts the script's settings over the `defaults`, which must not use a name from the left of [`ALIASES`].
    pub fn over(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", "tailrace").set("reconnect.backoff.max.ms", "2000");
        for (key, value) in defaults {
            config.set(*key, *value);
        }
        config.extend(self.0.clone());
        config
    }
}

/// Refuses a setting that a confined server forbids. It must run before the library sees the setting, since the library
/// acts on some at once.
fn confine(key: &str, value: &str) -> Result<()> {
    if guard::is_confined() && UNSAFE_PREFIXES.iter().any(|start| key.starts_with(start)) {
        return Err(guard::refusal(format_args!("`kafka.{key}`")));
    }
    if PATH_SUFFIXES.iter().any(|end| key.ends_with(end)) { guard::check_tree(value.as_ref()) } else { Ok(()) }
}
