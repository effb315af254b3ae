//! Keeps passwords out of everything that is shown.
//!
//! A secret is found in two ways: by how it is spelt, as in `password="…"`, and by its value, once a statement has used
//! it as one. The first also works for a script that cannot be parsed, and the second for a server's message.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::names;
use crate::options::Options;

/// Stands for one hidden byte, so that positions in a script stay as they were.
const BLOT: &str = "\0";
const MASK: &str = "***";

/// The ending of a name whose value is a secret, such as `fs.s3a.secret.key` or `sslpassword`.
const SECRET_NAME: &str = r"(?:pas+w\w*|pwd|pass_?phrase|secret[\w.-]*|sessionTo\w*|token|(?:api|private|encryption)[._-]?key|account[._-]?key[\w.-]*|[._]sas[._][\w.-]*|\.key\.pem|jaas\.config|auth\.user\.info)";
/// A quoted value, which may lack its closing quote. The second form is a string inside another string.
const QUOTED: &str = r#"(?:'''(.*?)'''|\\["']([^\n]*?)(?:\\["']|\n|$)|"((?:[^"\\\n]|\\.)*)|'((?:[^'\\\n]|\\.|''[^'])*)|\$\w*\$(.*?)\$\w*\$)"#;

/// In each pattern, the group that matches is the secret.
static SPELLINGS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        // An option, a variable, a macro's argument, or SQL's `password '…'` and `password('…')`.
        &format!(r#"(?is)(?:pas+w\w*|pwd|secret\w*|sessionTo\w*|-{SECRET_NAME})`?\s*(?:\(\s*|\sE)?{QUOTED}"#),
        &format!(r#"(?is){SECRET_NAME}(?:[`"']?\s*=|\\?["']\s*:)\s*{QUOTED}"#),
        // A bare value, which may be in braces in a connection string. With spaces round `=`, most names are columns.
        &format!(r#"(?i)(?:{SECRET_NAME}`?=|(?:passw\w*|pwd|secret[._-]?(?:access)?key)`?\s*=\s*)(?:\{{((?:[^}}\n]|\}}\}})*)|([^\s"'`;\\][^\s"'`;]*))"#),
        &format!(r#"(?i)\s-{SECRET_NAME}\s+([^\s"'`;]+)"#),
        // A password in a URL's query may hold `&`, so all that follows it is hidden too.
        r#"(?i)[?&](?:\w*passw\w*|pwd|sig|[\w-]*signature)=([^\s"'`]+)"#,
        r#"://[^\s:/@"']*:([^\s"]*)@"#,
        r#"(?i)\boracle:\w+:[^\s/@"']+/(\\?"[^\n]*?"|[^\s"]*)@"#,
        &format!(r"(?is)\bidentified\s+(?:(?:with|via)\s+\S+\s+)?(?:by|as|using)\s*{QUOTED}"),
        &format!(r"(?is)\bidentified\s[^;]*?\breplace\s*{QUOTED}"),
        r#"(?i)\bidentified\s+by\s+(?:password\b|random\b|([^\s"'`;\\]+))"#,
        &format!(r"(?is)\b(?:set\s+password\s+for\s+\S+|pragma\s+(?:re)?key)\s*=\s*{QUOTED}"),
        r#"(?i)\bauthorization\W{1,6}(?:bearer|basic)\s+([^\s"']+)"#,
    ]
    .iter()
    .filter_map(|pattern| Regex::new(pattern).ok())
    .collect()
});

/// Every spelling has one of these in it.
const CLUES: [&str; 12] =
    ["pas", "pwd", "secret", "sessionto", "token", "key", "sas", "jaas", "auth", "sig", "identified", "@"];

/// Whether the patterns could match. Compiling them takes longer than a small script, so most runs avoid it.
fn has_clue(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    CLUES.iter().any(|clue| text.contains(clue))
}

static SECRET_KEY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("(?i){SECRET_NAME}$")).ok());

/// Finds the byte ranges of the values that are written as secrets, as in `password="…"`.
fn spelt(text: &str) -> impl Iterator<Item = Range<usize>> {
    // A lone variable is no secret, and an error may be about its name.
    let is_variable = |value: &str| value.starts_with("${") && value.find('}') == Some(value.len() - 1);
    let spellings = if has_clue(text) { &SPELLINGS[..] } else { &[] };
    let matches = spellings.iter().flat_map(move |spelling| spelling.captures_iter(text));
    let values = matches.filter_map(|captures| captures.iter().skip(1).flatten().next());
    values.filter(move |value| !is_variable(value.as_str())).map(|value| value.range())
}

/// The passwords that a session has seen.
#[derive(Default, Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if !secret.is_empty() && !self.0.iter().any(|known| known == secret) {
            self.0.push(secret.to_owned());
        }
    }

    pub fn add_all(&mut self, others: &Self) {
        for secret in &others.0 {
            self.add(secret);
        }
    }

    /// Adds the secrets among a statement's options. Call it before checking the options, whose errors may quote them.
    pub fn add_from(&mut self, options: &Options) {
        for (key, value) in options.iter() {
            self.add_option(key, value);
        }
    }

    /// Adds the value if the key names, or misspells, a secret. Also adds the secrets that are spelt inside the value.
    pub fn add_option(&mut self, key: &str, value: &str) {
        let last = key.rsplit('.').next().unwrap_or(key);
        let is_misspelt = names::nearest(last, &["password", "passwd", "pwd", "secret"]).is_some();
        if is_misspelt || (has_clue(key) && SECRET_KEY.as_ref().is_some_and(|pattern| pattern.is_match(key))) {
            self.add(value);
        }
        self.add_spelt(value);
    }

    /// Adds the secrets in a URL or in a server's SQL, which an error may then quote without the words around them.
    pub fn add_spelt(&mut self, text: &str) {
        for secret in spelt(text).map(|range| &text[range]) {
            self.add(secret);
            // A URL's parser cuts a password at `&`. The parts that have no `=` cannot be parameters.
            for (at, part) in secret.split('&').enumerate() {
                if at == 0 || !part.contains('=') {
                    self.add(part);
                }
            }
        }
    }

    pub fn hide(&self, text: &str) -> String {
        Self::show_blots(&self.blot(text))
    }

    /// Hides only the secrets that were added. Use it for the user's own text, in which other values may merely look
    /// like secrets.
    pub fn hide_known(&self, text: &str) -> String {
        Self::show_blots(&self.blot_known_and(text, std::iter::empty()))
    }

    pub(crate) fn blot(&self, text: &str) -> String {
        self.blot_known_and(text, spelt(text))
    }

    fn blot_known_and(&self, text: &str, others: impl Iterator<Item = Range<usize>>) -> String {
        // Masking inside words would garble the message, and so give a short password away.
        let stands_alone = |range: &Range<usize>| {
            !text[..range.start].ends_with(char::is_alphanumeric)
                && !text[range.end..].starts_with(char::is_alphanumeric)
        };
        let known = self.0.iter().flat_map(|secret| text.match_indices(secret));
        let known = known.map(|(at, secret)| at..at + secret.len()).filter(stands_alone);
        let mut bytes = text.as_bytes().to_vec();
        for range in others.chain(known) {
            for byte in bytes[range].iter_mut().filter(|byte| **byte != b'\n') {
                *byte = 0;
            }
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Shows each run of blots as one mask, which hides its length too.
    pub(crate) fn show_blots(text: &str) -> String {
        let mut shown = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once(BLOT) {
            shown.extend([before, MASK]);
            rest = after.trim_start_matches(BLOT);
        }
        shown + rest
    }
}
