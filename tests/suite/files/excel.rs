//! Workbooks from other programs, and what a save puts into cells.

use serde_json::{Value, json};

use super::workbooks::{Workbook, ods, rows, xls, xlsb};
use super::{files_in, read};
use crate::support::{Outcome, Scratch};

const INFERRED: &str = r#"header="true" and inferSchema="true""#;

fn load(workbook: &Workbook, options: &str) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("a.xlsx", workbook.bytes());
    scratch.run(&format!("load excel.`a.xlsx` where {options} as t"))
}

#[track_caller]
fn column(outcome: Outcome, name: &str) -> Value {
    outcome.rows().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn cells_are_exact_text_unless_types_are_asked_for() {
    let workbook = Workbook {
        strings: &["中文"],
        ..Workbook::of(&[
            "n|x|code|day|at|clock|span|flag|name",
            r#"1|0.1|'12|45322@1|45322.395833333336@2|0.5@3|1.0625@4|<c t="b"><v>1</v></c>|<c t="s"><v>0</v></c>"#,
        ])
    };
    let mut row = json!({"n": "1", "x": "0.1", "code": "12", "day": "2024-01-31", "at": "2024-01-31 09:30:00",
                         "clock": "12:00:00", "span": "25:30:00", "flag": "true", "name": "中文"});
    assert_eq!(load(&workbook, r#"header="true""#).rows(), [row.clone()]);
    (row["n"], row["x"], row["flag"], row["at"]) = (json!(1), json!(0.1), json!(true), json!("2024-01-31T09:30:00"));
    assert_eq!(load(&workbook, INFERRED).rows(), [row]);
    assert_eq!(column(load(&workbook, r#"header="false""#), "_c8"), json!(["name", "中文"]));
}

#[test]
fn dates_follow_the_workbooks_epoch() {
    let mut workbook = Workbook::of(&["day", "43860@1", "1@1", "59@1", "61@1", "-1@1"]);
    let days = json!(["2020-01-30", "1900-01-01", "1900-02-28", "1900-03-01", "1899-12-29"]);
    assert_eq!(column(load(&workbook, INFERRED), "day"), days);
    workbook.is_1904 = true;
    let days = json!(["2024-01-31", "1904-01-02", "1904-02-29", "1904-03-02", "1903-12-31"]);
    assert_eq!(column(load(&workbook, INFERRED), "day"), days);
    for serial in ["60@1", "3000000@1", "1e300@1"] {
        load(&Workbook::of(&["day", serial]), INFERRED).assert_error(&["a.xlsx, row 2", "A2", "no such day"]);
    }
}

#[test]
fn a_pattern_reads_text_cells_beside_date_cells() {
    let workbook = Workbook::of(&["day", "45322@1", "01/02/2024"]);
    let declared = r#"header="true" and schema="day date""#;
    load(&workbook, declared).assert_error(&["row 3", "01/02/2024", "dateFormat"]);
    for options in [declared, INFERRED] {
        let outcome = load(&workbook, &format!(r#"{options} and dateFormat="dd/MM/yyyy""#));
        assert_eq!(column(outcome, "day"), json!(["2024-01-31", "2024-02-01"]));
    }
    load(&workbook, r#"dateFormat="yyyy-dd-MM""#).assert_error(&["another meaning"]);
}

#[test]
fn a_formula_gives_its_result_and_an_error_cell_is_a_bad_row() {
    let workbook = Workbook::of(&["k|n", "1|<c><f>1+1</f><v>2</v></c>", r#"2|<c t="e"><f>1/0</f><v>#DIV/0!</v></c>"#]);
    load(&workbook, INFERRED).assert_error(&["a.xlsx, row 3", "B3", "#DIV/0!", "errorCells"]);
    let with = |option: &str| column(load(&workbook, &format!("{INFERRED} and {option}")), "n");
    assert_eq!(with(r#"errorCells="null""#), json!([2, null]));
    assert_eq!(with(r#"errorCells="text""#), json!(["2", "#DIV/0!"]));
    assert_eq!(column(load(&workbook, r#"header="true" and schema="k int""#), "k"), json!([1, 2]));
    load(&Workbook::of(&["n", "<c><f>1+1</f><v/></c>"]), INFERRED).assert_error(&["A2", "never calculated"]);
}

#[test]
fn a_schema_picks_columns_and_sets_bad_rows_aside() {
    let scratch = Scratch::new();
    let lines = ["note|Price", "a|0.30000000000000004", "b|1.555", r#"c|<c t="e"><v>#N/A</v></c>"#, "d|n/a"];
    scratch.write("a.xlsx", Workbook::of(&lines).bytes());
    let source = r#"excel.`a.xlsx` where header="true" and schema="price decimal(5,2)" and nullValue="n/a""#;
    scratch.run(&format!("load {source} as t")).assert_error(&["row 3", "price", "1.555"]);
    assert_eq!(
        column(scratch.run(&format!(r#"load {source} and badRecordsPath="bad" as t"#)), "price"),
        json!([0.3, null])
    );
    assert_eq!(column(scratch.run("load json.`bad` as t"), "line"), json!([3, 4]));
    load(&Workbook::of(&["1|2"]), r#"schema="a int""#).assert_error(&["B1", "`schema`"]);
}

#[test]
fn options_choose_the_sheet_and_the_range() {
    let sheets = vec![
        (r#"name="Old" state="hidden""#, rows(&["0"])),
        (r#"name="First""#, rows(&["1"])),
        (r#"name="Ann's sheet""#, rows(&["2|x|x|x", "x|a|b|x", "x|3|4|x", "x|x|x|x"])),
    ];
    let workbook = Workbook { sheets, ..Workbook::default() };
    assert_eq!(column(load(&workbook, r#"header="false""#), "_c0"), json!(["1"]));
    assert_eq!(column(load(&workbook, r#"sheetName="old""#), "_c0"), json!(["0"]));
    for address in ["'Ann''s sheet'!B2:C3", "2!$b$2:$c$3"] {
        assert_eq!(
            load(&workbook, &format!(r#"{INFERRED} and dataAddress="{address}""#)).rows(),
            [json!({"a": 3, "b": 4})]
        );
    }
    load(&workbook, r#"sheetName="Frist""#).assert_error(&["a.xlsx", "did you mean `First`"]);
    for address in ["B0", "C3:B2", "3", "XFE1", "Data"] {
        load(&workbook, &format!(r#"dataAddress="{address}""#)).assert_error(&["a cell or a range"]);
    }
}

#[test]
fn a_sheet_as_people_lay_it_out_gives_the_table_or_names_the_option() {
    let table = [json!({"id": 1, "n": 2}), json!({"id": 3, "n": 4})];
    let titled = Workbook::of(&["|Sales", "", "|id|n", "|1|2", "", "|3|4", "||"]);
    assert_eq!(load(&titled, INFERRED).rows(), table);
    load(&titled, &format!(r#"{INFERRED} and skipRows="0""#)).assert_error(&["a.xlsx", "skipRows"]);
    let outcome = load(&titled, &format!(r#"{INFERRED} and skipRows="1""#));
    assert_eq!(outcome.rows(), table);
    assert!(outcome.stderr.contains("1 row without values"), "{}", outcome.stderr);
    let grouped = Workbook::of(&["Key||Values", "id|k|n", "1|1|2"]);
    load(&grouped, INFERRED).assert_error(&["two rows", "skipRows", "headerRows"]);
    let with_units = Workbook::of(&["id|n", "|kg", "1|2", "3|4"]);
    assert_eq!(load(&with_units, &format!(r#"{INFERRED} and headerRows="2""#)).rows(), table);
}

#[test]
fn workbooks_are_matched_by_name_and_the_last_cell_counts() {
    let scratch = Scratch::new();
    scratch.write("in/y=1/a.xlsx", Workbook::of(&["id|n", "1|2"]).bytes());
    scratch.write("in/y=1/~$a.xlsx", "open in Excel");
    scratch.write("in/y=2/b.xlsx", Workbook::of(&["N|ID", "0.5|'007|late"]).bytes());
    assert_eq!(
        scratch.run(&format!("load excel.`in` where {INFERRED} as t")).rows(),
        [json!({"id": "1", "n": 2.0, "_c2": null, "y": 1}), json!({"id": "007", "n": 0.5, "_c2": "late", "y": 2})]
    );
}

#[test]
fn a_saved_value_is_a_number_only_if_excel_holds_it_and_never_a_formula() {
    let scratch = Scratch::new();
    let script = r#"select '=1+1' as a, '12' as b, 999999999999999 as c, 1234567890123456 as d,
          cast('12345678901234567890' as decimal(20,0)) as e, cast(1.5 as decimal(38,18)) as f, double('nan') as g,
          date'1899-12-31' as h, timestamp'2024-01-31 09:30:00.000001' as i, array(1) as j as t;
        save t as excel.`a.xlsx` where header="true";
        load excel.`a.xlsx` where header="true" and inferSchema="true" as back"#;
    let expected = json!({"a": "=1+1", "b": "12", "c": 999_999_999_999_999i64, "d": "1234567890123456",
        "e": "12345678901234567890", "f": 1.5, "g": "NaN", "h": "1899-12-31", "i": "2024-01-31T09:30:00.000001", "j": "[1]"});
    assert_eq!(scratch.run(script).rows(), [expected]);
}

#[test]
fn a_save_refuses_what_a_sheet_cannot_hold() {
    let scratch = Scratch::new();
    let save = |query: &str, options: &str| {
        scratch.run(&format!(r#"{query} as t; save overwrite t as excel.`a.xlsx` where header="true" {options}"#))
    };
    save("select repeat('😀', 16384) as long", "").assert_error(&["`long`", "32767"]);
    save("select * from range(7)", r#"and dataAddress="A1048570""#).assert_error(&["room for 7 rows"]);
    save("select 1 as a, 2 as b", r#"and dataAddress="XFD1""#).assert_error(&["2 columns"]);
    save("select 1 as a", r#"and sheetName="a/b""#).assert_error(&["name of a sheet"]);
    assert_eq!(files_in(&scratch.path("")), [""; 0]);
    save("select repeat('中', 32767) as a from range(6)", r#"and dataAddress="'R&D'!XFD1048570""#).rows();
    let script =
        r#"load excel.`a.xlsx` where header="true" and sheetName="R&D" as t; select sum(length(a)) as n from t"#;
    assert_eq!(scratch.run(script).rows(), [json!({"n": 6 * 32767})]);
    scratch.run("select 1 as a as t; save append t as excel.`a.xlsx` where header='true'").assert_error(&["folder"]);
}

#[test]
fn a_long_sheet_keeps_its_rows_in_order() {
    let script = r#"select id, nullif(id % 3, 0) as k, concat('v', id) as s, case when id = 69999 then 'end' end as late
          from range(70000) order by id as t;
        save t as excel.`a.xlsx` where header="true";
        load excel.`a.xlsx` where header="true" and inferSchema="true" as back;
        !distinct back "k,late";
        select id, k, s from back order by id"#;
    let row = |id: i64| json!({"id": id, "k": (id % 3 > 0).then_some(id % 3), "s": format!("v{id}")});
    assert_eq!(Scratch::new().run(script).rows(), [0, 1, 2, 69_999].map(row));
}

#[test]
fn a_workbook_that_expands_hugely_is_refused_with_the_limit() {
    let scratch = Scratch::new();
    scratch.run("select repeat('x', 9000) as a as t; save t as excel.`a.xlsx`").rows();
    let mut bytes = read(&scratch, "a.xlsx");
    let size = bytes.windows(4).rposition(|signature| signature == b"PK\x01\x02").unwrap() + 24;
    for (declared, words) in [(1u32 << 30, "200 times"), (500, "damaged")] {
        bytes[size..size + 4].copy_from_slice(&declared.to_le_bytes());
        scratch.write("a.xlsx", &bytes);
        scratch.run("load excel.`a.xlsx` as t").assert_error(&["a.xlsx", words]);
    }
    let (long, line) = ("x".repeat(500_000), [r#"<c t="s"><v>0</v></c>"#; 1000].join("|"));
    load(&Workbook { strings: &[&long], ..Workbook::of(&[&line]) }, r#"header="false""#).assert_error(&["256 MB"]);
    let corners = r#"<row><c r="XFD1"><v>1</v></c></row><row><c r="A1048576"><v>1</v></c></row>"#;
    let sparse = Workbook { sheets: vec![(r#"name="a""#, corners.into())], ..Workbook::default() };
    load(&sparse, r#"emptyRows="keep""#).assert_error(&["200000000 cells"]);
}

#[test]
fn xls_xlsb_and_ods_workbooks_are_read() {
    let scratch = Scratch::new();
    for (name, bytes) in [("a.xls", xls()), ("a.xlsb", xlsb()), ("a.ods", ods())] {
        scratch.write(name, bytes);
        let outcome = scratch.run(&format!("load excel.`{name}` where {INFERRED} as t"));
        assert_eq!(outcome.rows(), [json!({"name": "Zoë", "pay": 12.5, "day": "2024-01-31"})], "{name}");
    }
}

#[test]
fn inference_takes_the_error_for_no_value_as_null_and_reads_text_beside_numbers() {
    let workbook = Workbook::of(&["n|price", r#"<c t="e"><v>#N/A</v></c>|1.25"#, "4|1,200.5"]);
    assert_eq!(load(&workbook, INFERRED).rows(), [json!({"n": null, "price": 1.25}), json!({"n": 4, "price": 1200.5})]);
    let outcome = load(&Workbook::of(&["n", "'1.200", "7"]), INFERRED);
    assert!(outcome.stderr.contains("decimalMark"), "{}", outcome.stderr);
    assert_eq!(column(outcome, "n"), json!(["1.200", "7"]));
    let with_commas = Workbook::of(&["price", "1.125", "2,5"]);
    assert_eq!(column(load(&with_commas, INFERRED), "price"), json!(["1.125", "2,5"]));
    assert_eq!(column(load(&with_commas, &format!(r#"{INFERRED} and decimalMark=",""#)), "price"), json!([1.125, 2.5]));
}

#[test]
fn another_kind_of_file_is_named() {
    let scratch = Scratch::new();
    for (bytes, words) in [(&b"a,b\n"[..], "`csv`"), (b"\xd0\xcf\x11\xe0\xa1\xb1", "`.xls`"), (b"", "not an `.xlsx`")] {
        scratch.write("a.xlsx", bytes);
        scratch.run("load excel.`a.xlsx` as t").assert_error(&["a.xlsx", words]);
    }
}
