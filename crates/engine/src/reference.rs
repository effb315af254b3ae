//! The reference pages, made from the declarations themselves.

use std::fmt::Write;

use base::options::{Declared, OptionSpec};
use database::{ConnectOptions, LoadOptions, SaveOptions};
use files::{FORMATS, FolderOptions, S3Options};
use script::SetOptions;
use stream::{JobOptions, SOURCES, ToKafka};

use crate::extensions;
use crate::snapshots::SnapshotOptions;
use crate::statements::{COMMANDS, DirectOptions, FunctionOptions, INLINE_FORMATS, SINKS};

const NOTICE: &str = "<!-- Generated from the code. To update it: UPDATE_DOCS=1 cargo test reference -->";

pub struct FormatInfo {
    pub name: &'static str,
    pub summary: &'static str,
    pub options: Vec<&'static [OptionSpec]>,
}

pub fn formats() -> Vec<FormatInfo> {
    let files = FORMATS.iter().map(|format| FormatInfo {
        name: format.name(),
        summary: format.summary(),
        options: format.options(),
    });
    let inline = INLINE_FORMATS.iter().map(|(name, reader)| FormatInfo {
        name,
        summary: if reader.is_some() {
            "The text of the variable that the path names, read as a file would be."
        } else {
            "The text of a variable, as one row."
        },
        options: FORMATS
            .iter()
            .filter(|format| Some(format.name()) == *reader)
            .flat_map(|format| format.options())
            .collect(),
    });
    let database = FormatInfo {
        name: "jdbc",
        summary: "A table in SQLite, MySQL, MariaDB or PostgreSQL.",
        options: vec![LoadOptions::SPECS, SnapshotOptions::SPECS, SaveOptions::SPECS],
    };
    let sources = SOURCES.iter().map(|source| FormatInfo {
        name: source.name,
        summary: source.summary,
        options: source.options(),
    });
    let sinks =
        SINKS.map(|(name, summary, options)| FormatInfo { name, summary, options: vec![options, JobOptions::SPECS] });
    files.chain(inline).chain([database]).chain(sources).chain(sinks).collect()
}

pub fn default_of(spec: &OptionSpec) -> String {
    if spec.required { "required".into() } else { spec.default.unwrap_or_default().into() }
}

pub fn help_of(spec: &OptionSpec) -> String {
    let choices: Vec<_> = spec.choices.iter().map(|choice| format!("`{choice}`")).collect();
    if choices.iter().all(|choice| spec.help.contains(choice)) {
        spec.help.to_owned()
    } else {
        format!("{} One of {}.", spec.help, choices.join(", "))
    }
}

fn section(page: &mut String, title: &str, introduction: &str, specs: &[&[OptionSpec]]) {
    _ = write!(page, "\n## {title}\n\n{introduction}\n\n| Option | Default | Meaning |\n|---|---|---|\n");
    for spec in specs.iter().copied().flatten() {
        let default = spec
            .default
            .filter(|default| !default.is_empty())
            .map_or(default_of(spec), |default| format!("`{default}`"));
        _ = writeln!(
            page,
            "| `{}` | {default} | {} |",
            spec.key.replace('|', "`, `"),
            help_of(spec).replace('|', "\\|")
        );
    }
}

/// Each page's file name and its Markdown.
pub fn reference_pages() -> Vec<(&'static str, String)> {
    let start = |title: &str| format!("{NOTICE}\n# {title}\n");
    let mut statements = start("Extensions and macros");
    for extension in extensions::built_in() {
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
    COMMANDS.iter().for_each(|command| {
        _ = writeln!(statements, "| `{}` | {} |", command.usage.replace('|', "\\|"), command.summary)
    });

    let mut storage = start("Options of formats and databases");
    FORMATS.iter().for_each(|format| section(&mut storage, format.name(), format.summary(), &format.options()));
    section(&mut storage, "Folders", "For a `save` in any file format.", &[FolderOptions::SPECS]);
    section(
        &mut storage,
        "S3",
        "For a `load` or a `save` whose path or `badRecordsPath` is on S3.",
        &[S3Options::SPECS],
    );
    section(
        &mut storage,
        "connect jdbc",
        "A `load` or a `save` may give these itself, in place of a named connection.",
        &[ConnectOptions::SPECS, DirectOptions::SPECS],
    );
    section(
        &mut storage,
        "load jdbc",
        "The path is `connection.table` or `connection.schema.table`.",
        &[LoadOptions::SPECS, SnapshotOptions::SPECS],
    );
    section(&mut storage, "save jdbc", "The path is as for a load.", &[SaveOptions::SPECS]);

    let mut streams = start("Options of streams");
    section(&mut streams, "save", "For a stream's `save` in any format.", &[JobOptions::SPECS]);
    for alike in SOURCES.chunk_by(|a, b| a.summary == b.summary) {
        let names: Vec<_> = alike.iter().map(|source| source.name).collect();
        section(&mut streams, &format!("load {}", names.join(", ")), alike[0].summary, &alike[0].options());
    }
    section(&mut streams, "save kafka", "Sends a stream's rows, or a table's, to a topic.", &ToKafka::OPTIONS);
    SINKS
        .iter()
        .for_each(|(name, summary, options)| section(&mut streams, &format!("save {name}"), summary, &[options]));

    let mut functions =
        start("Functions") + "\nEach takes the arguments that it takes in Spark 4. Any other name is refused.\n";
    for family in sql::function_list().collect::<Vec<_>>().chunk_by(|a, b| a.family == b.family) {
        let mut names: Vec<_> = family.iter().map(|function| format!("`{}`", function.name)).collect();
        names.sort();
        _ = write!(functions, "\n## {}\n\n{}\n", family[0].family, names.join(" "));
    }
    vec![("extensions.md", statements), ("options.md", storage), ("streams.md", streams), ("functions.md", functions)]
}
