//! The secret that callers must show.

use std::env::VarError;

use base::{Result, error};
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

pub const VARIABLE: &str = "TAILRACE_TOKEN";

pub struct Token {
    text: String,
    is_made_here: bool,
}

impl Token {
    /// Uses the token in `TAILRACE_TOKEN`, or else makes a random one.
    pub fn from_environment() -> Result<Self> {
        match std::env::var(VARIABLE) {
            Ok(text) if !text.trim().is_empty() => Ok(Self { text: text.trim().to_owned(), is_made_here: false }),
            Err(VarError::NotPresent) => {
                let bytes: [u8; 24] =
                    generate(&SystemRandom::new()).map_err(|_| error!("cannot make a token"))?.expose();
                Ok(Self { text: bytes.iter().map(|byte| format!("{byte:02x}")).collect(), is_made_here: true })
            }
            _ => Err(error!("{VARIABLE} is empty, or is not text").hint("set it to a long secret, or unset it")),
        }
    }

    /// Returns the token's text if it was generated, since the user has no other way to know it.
    pub fn made_here(&self) -> Option<&str> {
        self.is_made_here.then_some(&self.text)
    }

    /// Whether `given` is the token. It compares digests in constant time, so timing does not reveal even the length.
    pub(crate) fn is(&self, given: &str) -> bool {
        let [ours, theirs] = [&self.text, given].map(|text| digest(&SHA256, text.as_bytes()));
        ours.as_ref().ct_eq(theirs.as_ref()).into()
    }
}
