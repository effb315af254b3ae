//! The reference pages, made from the declarations themselves.

use std::fmt::Write;

use base::options::{Declared, OptionSpec};
use connector::{Connectors, Page};
use script::SetOptions;
use stream::JobOptions;

use crate::extensions;
use crate::statements::{COMMANDS, FunctionOptions};

const NOTICE: &str = "<!-- Generated from the code. To update it: UPDATE_DOCS=1 cargo test reference -->";

fn section(page: &mut String, title: &str, introduction: &str, specs: &[&[OptionSpec]]) {
    _ = write!(page, "\n## {title}\n\n{introduction}\n\n| Option | Default | Meaning |\n|---|---|---|\n");
    for spec in specs.iter().copied().flatten() {
        let default = spec
            .default
            .filter(|default| !default.is_empty())
            .map_or(spec.default_text(), |default| format!("`{default}`"));
        _ = writeln!(
            page,
            "| `{}` | {default} | {} |",
            spec.key.replace('|', "`, `"),
            spec.full_help().replace('|', "\\|")
        );
    }
}

/// Returns each page's file name and its Markdown.
pub fn reference_pages(connectors: &Connectors) -> Vec<(&'static str, String)> {
    let start = |title: &str| format!("{NOTICE}\n# {title}\n");
    let mut statements = start("Extensions and macros");
    for extension in extensions::built_in(connectors) {
        let about = extension.about();
        section(
            &mut statements,
            &format!("{}, `!{}`", about.name, about.macro_name),
            &format!("{}\n\n```text\n{}\n```", about.summary, about.example),
            &[extension.specs()],
        );
    }
    section(
        &mut statements,
        "ScriptUDF",
        "Options of `register ScriptUDF`, which defines a function.",
        &[FunctionOptions::SPECS],
    );
    section(&mut statements, "set", "Options of the statement `set`.", &[SetOptions::SPECS]);
    statements += "\n## Other macros\n\n| Macro | Does |\n|---|---|\n";
    for command in COMMANDS {
        _ = writeln!(statements, "| `{}` | {} |", command.usage.replace('|', "\\|"), command.summary);
    }

    let mut storage = start("Options of formats and databases");
    let mut streams = start("Options of streams");
    section(&mut streams, "save", "For a stream's `save` in any format.", &[JobOptions::SPECS]);
    for own in connectors.iter().flat_map(|connector| connector.reference()) {
        let page = if own.page == Page::Tables { &mut storage } else { &mut streams };
        section(page, &own.title, own.introduction, &own.options);
    }

    let mut functions =
        start("Functions") + "\nEach takes the arguments that it takes in Spark 4. Any other name is refused.\n";
    for family in sql::function_list().collect::<Vec<_>>().chunk_by(|a, b| a.family == b.family) {
        let mut names: Vec<_> = family.iter().map(|function| format!("`{}`", function.name)).collect();
        names.sort();
        _ = write!(functions, "\n## {}\n\n{}\n", family[0].family, names.join(" "));
    }
    vec![("extensions.md", statements), ("options.md", storage), ("streams.md", streams), ("functions.md", functions)]
}
