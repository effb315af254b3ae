//! What a file leaves open gives a note or an error that says why, and names the option.

use serde_json::json;

use super::workbooks::{Workbook, rows};
use crate::support::{Outcome, Scratch};

/// Loads the lines, whose fields have `|` between them, from CSV and from a workbook.
fn load(lines: &[&str], options: &str) -> [Outcome; 2] {
    let scratch = Scratch::new();
    scratch.write("csv", lines.join("\n"));
    scratch.write("excel", Workbook::of(lines).bytes());
    ["csv", "excel"].map(|format| {
        scratch.run(&format!(r#"load {format}.`{format}` where header="true" and inferSchema="true" {options} as t"#))
    })
}

#[track_caller]
fn assert_note(outcome: &Outcome, count: usize, words: &str) {
    assert_eq!(outcome.rows().len(), count);
    assert!(outcome.stderr.contains(words), "`{words}` is not in: {}", outcome.stderr);
}

#[test]
fn a_last_row_of_totals() {
    let lines = ["k|n", "total|1", "b|2", "Total|3", ""];
    load(&lines, "").iter().for_each(|outcome| outcome.assert_error(&[" 4", "\"Total\"", "totalRow"]));
    load(&["no|k|n", "1|b|2", "|合计|2"], "").iter().for_each(|outcome| outcome.assert_error(&["totalRow"]));
    load(&lines, r#"and totalRow="keep""#).iter().for_each(|outcome| assert_eq!(outcome.rows().len(), 3));
    for outcome in load(&lines, r#"and totalRow="skip""#) {
        assert_eq!(outcome.rows(), [json!({"k": "total", "n": 1}), json!({"k": "b", "n": 2})]);
        assert!(!outcome.stderr.contains("totalRow"), "{}", outcome.stderr);
    }
}

#[test]
fn totals_are_found_at_the_very_end_of_a_piece() {
    let (scratch, last) = (Scratch::new(), "\nTotal,1\n");
    for spare in [0, "k,n\n".len()] {
        scratch.write("a.csv", format!("k,n\na,{}{last}", "x".repeat((1 << 20) - 6 - last.len() + spare)));
        let script = r#"load csv.`a.csv` where header="true" and totalRow="skip" as t; select k from t"#;
        assert_eq!(scratch.run(script).rows(), [json!({"k": "a"})]);
    }
}

#[test]
fn rows_without_values() {
    load(&["k|n", "a|1", "|", "b|2"], "")
        .iter()
        .zip([3, 2])
        .for_each(|(outcome, count)| assert_note(outcome, count, "emptyRows"));
}

#[test]
fn dates_and_numbers_that_stay_text() {
    let lines = ["day|amount|n|name", "03/04/2024|1,500|1|a,b", "04/03/2024|2|2|c", "04/03/2024|2|about 3|c"];
    for outcome in load(&lines, "") {
        assert_note(&outcome, 3, r#"`day` stays text: dates such as "03/04/2024" can be read day first or month"#);
        assert_note(&outcome, 3, r#"`amount` stays text: numbers such as "1,500""#);
        assert_note(&outcome, 3, r#"`n` stays text: "about 3" is not a number"#);
        assert!(!outcome.stderr.contains("`name`"), "{}", outcome.stderr);
    }
}

#[test]
fn a_sheet_and_a_csv_file_are_read_alike() {
    let lines = ["Stock by shop", "", "day|amount|n|n", "28/03/2023|1.200,5|NULL|1", "02/04/2023|7|#N/A|2", "||3|3"];
    for outcome in load(&lines, "") {
        assert_eq!(
            outcome.rows(),
            [
                json!({"day": "2023-03-28", "amount": 1200.5, "n2": null, "n3": 1}),
                json!({"day": "2023-04-02", "amount": 7.0, "n2": null, "n3": 2}),
                json!({"day": null, "amount": null, "n2": 3, "n3": 3}),
            ]
        );
        assert_note(&outcome, 3, "1 row above the header passed over as a title");
        assert_note(&outcome, 3, "2 rows with a mark for a missing value in `n2`");
    }
}

#[test]
fn a_misspelt_field_of_a_schema() {
    let scratch = Scratch::new();
    scratch.write("json", r#"{"id":1,"amount":5,"to":{"town":"Rye"},"note":null}"#);
    scratch.write("xml", "<ROW><id>1</id><amount>5</amount><to><town>Rye</town></to><note/></ROW>");
    for format in ["json", "xml"] {
        let schema = "ID int, amuont int, to struct<twon: string>, note string";
        let outcome = scratch.run(&format!(r#"load {format}.`{format}` where schema="{schema}" as t"#));
        assert_note(&outcome, 1, "no record has the field `amuont` of `schema`, so it is null; did you mean `amount`?");
        assert_note(&outcome, 1, "`to.twon` of `schema`, so it is null; did you mean `town`?");
        assert_eq!(outcome.stderr.matches("no record has").count(), 2, "{}", outcome.stderr);
    }
}

#[test]
fn a_late_value_that_the_sample_did_not_foresee_is_never_misread() {
    let scratch = Scratch::new();
    scratch.write("a.csv", format!("k,day\n{}1,05/06/2023\n", "1,2023-01-01\n".repeat(70_000)));
    let script = |option: &str| {
        format!(r#"load csv.`a.csv` where header="true" as t; !distinct t "k" -orderBy "day desc" {option};"#)
    };
    scratch.run(&script("")).assert_error(&["05/06/2023", "dateFormat"]);
    assert_eq!(scratch.run(&script(r#"-dateFormat "dd/MM/yyyy""#)).rows(), [json!({"k": "1", "day": "05/06/2023"})]);
}

#[test]
fn other_sheets() {
    let scratch = Scratch::new();
    let sheets = vec![(r#"name="Read me""#, rows(&["hello"])), (r#"name="Data""#, rows(&["1"]))];
    scratch.write("a.xlsx", Workbook { sheets, ..Workbook::default() }.bytes());
    assert_note(&scratch.run("load excel.`a.xlsx` as t"), 1, "none from `Data`; `sheetName`");
}

#[test]
fn a_stream_reads_only_year_first_dates_unasked() {
    let scratch = Scratch::new();
    scratch.write("in/a.csv", "day,iso,n\n28/03/2023,2023年3月28日,n/a\n02/04/2023,2023/4/2,5\n");
    let script = r#"set streamName="s";
        load streamCsv.`in` where header="true" and inferSchema="true" as t;
        save append t as json.`out` where checkpointLocation="state";"#;
    let outcome = scratch.run_with(script, &["--until-idle"]);
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    assert_eq!(
        scratch.run("load json.`out` as t; select day, iso, n from t order by iso").rows(),
        [
            json!({"day": "28/03/2023", "iso": "2023-03-28", "n": null}),
            json!({"day": "02/04/2023", "iso": "2023-04-02", "n": 5})
        ]
    );
}
