//! PyArrow, DuckDB and fastparquet read what the Parquet writer writes. `outside_readers.py` has the checks.
//! `outside_writers.py` checks the other direction.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Scratch, project_path, tools_python};

/// Returns the Python into which `scripts/test` has installed the readers.
fn python() -> PathBuf {
    let python = tools_python();
    let imports = Command::new(&python).args(["-c", "import duckdb, fastparquet, pyarrow"]).output();
    assert!(
        imports.is_ok_and(|imports| imports.status.success()),
        "{} lacks pyarrow, duckdb or fastparquet: run scripts/test, or name another Python in TAILRACE_TEST_PYTHON",
        python.display()
    );
    python
}

fn check(rows: usize, codecs: &[&str]) {
    let (scratch, python) = (Scratch::new(), python());
    let run = |arguments: &[&str]| {
        let mut command = Command::new(&python);
        command.current_dir(scratch.path("")).arg(project_path("tests/suite/files/outside_readers.py"));
        let output = command.args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    run(&["make", &rows.to_string()]);
    for codec in codecs {
        let script = format!(
            r#"load parquet.`in.parquet` as t; save overwrite t as parquet.`out.parquet` where compression="{codec}""#
        );
        assert_eq!(scratch.run_with(&script, &["--threads", "1"]).rows()[0]["rows"], rows);
        run(&["check"]);
    }
}

#[test]
fn other_readers_read_every_type_from_plain_pages_with_each_compression() {
    // So few rows get no dictionary.
    check(8, &["snappy", "zstd", "gzip", "none"]);
}

#[test]
fn other_readers_read_every_type_from_dictionaries_in_several_row_groups() {
    check(140_000, &["snappy"]);
}

#[test]
fn filtered_scans_of_each_encoding_give_the_rows_that_duckdb_gives() {
    let scratch = Scratch::new();
    let mut command = Command::new(python());
    command.current_dir(scratch.path("")).arg(project_path("tests/suite/files/outside_writers.py"));
    let output = command.arg(scratch.command().get_program()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
