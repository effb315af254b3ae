//! Logs to standard error, at the level that `TAILRACE_LOG` names.

use tailrace::{Result, error};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const VARIABLE: &str = "TAILRACE_LOG";

pub fn start() -> Result<()> {
    let level = std::env::var(VARIABLE).unwrap_or_default();
    if level.is_empty() {
        return Ok(());
    }
    let level: LevelFilter =
        level.parse().map_err(|_| error!("{VARIABLE} cannot be `{level}`").hint("give debug, info or off"))?;
    // Libraries log statements and requests, which may hold passwords and row values, so only our own events are shown.
    let ours = Targets::new().with_target("tailrace", level);
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    Ok(tracing_subscriber::registry().with(layer).with(ours).try_init()?)
}
