//! The crates depend on each other only as `docs/architecture.md` lays them out.

use std::process::Command;

use serde_json::Value;

use crate::support::project_path;

/// The layers, from the bottom. Every crate under `connectors` is in the layer that says so.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["script", "types"],
    &["runtime"],
    &["connector"],
    &["execution", "operators", "python", "sql", "stream", "connectors"],
    &["engine"],
    &["cluster", "server"],
    &["tailrace"],
];

/// These crates need one beside them, for the reason given.
const BESIDE: &[(&str, &str, &str)] = &[
    ("execution", "operators", "groupings and windows use the operators' buckets"),
    ("sql", "operators", "`explode` in a query is the operator"),
    ("stream", "operators", "a stream runs the batch operators on each micro-batch"),
    ("stream", "python", "a checkpoint notes the Python code behind its state"),
    ("database", "operators", "an upsert keeps the last row of each key, in input order"),
    ("files", "operators", "a save writes rows in input order"),
    ("script-connectors", "operators", "the console prints rows in input order"),
    ("kafka", "files", "messages hold JSON or CSV"),
    ("script-connectors", "files", "a mock stream's rows are JSON"),
];

/// These may depend on no connector, although connectors lie below them.
const WITHOUT_CONNECTORS: [&str; 2] = ["engine", "cluster"];

struct Crate {
    name: String,
    is_connector: bool,
    needs: Vec<String>,
}

impl Crate {
    fn layer(&self) -> usize {
        let name = if self.is_connector { "connectors" } else { &self.name };
        LAYERS.iter().position(|layer| layer.contains(&name)).unwrap_or_else(|| panic!("`{name}` has no layer"))
    }
}

fn workspace() -> Vec<Crate> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(project_path(""));
    let metadata: Value = serde_json::from_slice(&cargo.output().unwrap().stdout).unwrap();
    let name = |package: &Value| package["name"].as_str().unwrap().trim_start_matches("tailrace-").to_owned();
    let is_own = |dependency: &&Value| dependency["path"].is_string() && dependency["kind"].is_null();
    let describe = |package: &Value| Crate {
        name: name(package),
        is_connector: std::path::Path::new(package["manifest_path"].as_str().unwrap())
            .ancestors()
            .nth(2)
            .is_some_and(|folder| folder.ends_with("connectors")),
        needs: package["dependencies"].as_array().unwrap().iter().filter(is_own).map(name).collect(),
    };
    metadata["packages"].as_array().unwrap().iter().map(describe).collect()
}

/// Returns each dependency that breaks the layout, as `from -> to`.
fn violations(crates: &[Crate]) -> Vec<String> {
    let mut found = Vec::new();
    for user in crates {
        for used in crates.iter().filter(|other| user.needs.contains(&other.name)) {
            let is_below = used.layer() < user.layer();
            let is_barred = used.is_connector && WITHOUT_CONNECTORS.contains(&user.name.as_str());
            let has_reason = BESIDE.iter().any(|(from, to, _)| *from == user.name && *to == used.name);
            if is_barred || !(is_below || has_reason) {
                found.push(format!("{} -> {}", user.name, used.name));
            }
        }
    }
    found
}

#[test]
fn no_crate_depends_on_one_above_or_beside_it_without_need() {
    let crates = workspace();
    assert_eq!(violations(&crates), [""; 0]);
    for (from, to, _) in BESIDE {
        let is_used = crates.iter().any(|user| user.name == *from && user.needs.iter().any(|used| used == to));
        assert!(is_used, "`{from}` does not need `{to}`, so take it off the list");
    }
}

#[test]
fn a_dependency_that_breaks_the_layout_is_found() {
    for (from, to) in [("sql", "python"), ("types", "runtime"), ("engine", "files"), ("stream", "kafka")] {
        let mut crates = workspace();
        crates.iter_mut().find(|user| user.name == from).unwrap().needs.push(to.into());
        assert_eq!(violations(&crates), [format!("{from} -> {to}")]);
    }
}
