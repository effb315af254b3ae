//! Parquet files whose footers or values need care. The tests make them with the `parquet` crate.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::column::writer::ColumnWriter;
use datafusion::parquet::data_type::Int96;
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaDataReader, ParquetMetaDataWriter};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::statistics::{Statistics, ValueStatistics};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::support::Scratch;

/// Makes a file with the one column `c`, and a row group for each array.
fn file_of(groups: &[ArrayRef]) -> Vec<u8> {
    let batch = |column: &ArrayRef| RecordBatch::try_from_iter_with_nullable([("c", column.clone(), true)]).unwrap();
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::Chunk);
    let properties = properties.set_offset_index_disabled(true).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch(&groups[0]).schema(), Some(properties)).unwrap();
    for group in groups {
        writer.write(&batch(group)).unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

/// Makes a file of one row group, whose columns `write` fills in turn. `notes` are Spark's, without their prefix.
fn raw_file(schema: &str, notes: &[(&str, &str)], write: impl Fn(&mut ColumnWriter)) -> Vec<u8> {
    let notes = notes.iter().map(|(key, value)| KeyValue::new(format!("org.apache.spark.{key}"), value.to_string()));
    let properties = WriterProperties::builder().set_key_value_metadata(Some(notes.collect()));
    let properties = properties.set_created_by("parquet-mr version 1.10.1".into()).build();
    let schema = parse_message_type(&format!("message m {{ {schema} }}")).unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    while let Some(mut column) = group.next_column().unwrap() {
        write(column.untyped());
        column.close().unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}

fn footer_start(file: &[u8]) -> usize {
    file.len() - 8 - u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize
}

fn with_statistics(column: ArrayRef, statistics: Statistics) -> Vec<u8> {
    let mut file = file_of(&[column]);
    let start = footer_start(&file);
    let mut footer = ParquetMetaDataReader::decode_metadata(&file[start..file.len() - 8]).unwrap().into_builder();
    let mut groups = footer.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    *chunk = chunk.clone().into_builder().set_statistics(statistics).build().unwrap();
    file.truncate(start);
    ParquetMetaDataWriter::new(&mut file, &footer.set_row_groups(groups).build()).finish().unwrap();
    file
}

/// The first column of what a query gives on the file, as the table `t`.
#[track_caller]
fn query(file: &[u8], query: &str) -> Vec<Value> {
    let scratch = Scratch::new();
    scratch.write("a.parquet", file);
    let rows = scratch.run(&format!("load parquet.`a.parquet` as t; {query}")).rows();
    rows.iter().map(|row| row.as_object().unwrap().values().next().unwrap().clone()).collect()
}

#[test]
fn the_row_groups_count_and_not_the_footers_total() {
    let mut file = file_of(&[Arc::new(Int32Array::from(vec![1, 2, 3]))]);
    // In Thrift, these bytes are the total of 3 rows and the start of a list of one row group.
    let start = footer_start(&file);
    let total = start + file[start..].windows(4).position(|bytes| bytes == [0x16, 6, 0x19, 0x1c]).unwrap() + 1;
    file[total] = 0;
    let footer = ParquetMetaDataReader::decode_metadata(&file[start..file.len() - 8]).unwrap();
    assert_eq!(footer.file_metadata().num_rows(), 0);
    assert_eq!(query(&file, "select c from t order by c"), [1, 2, 3]);
    assert_eq!(query(&file, "select count(*) as n from t"), [3]);
}

#[test]
fn deprecated_bounds_of_text_skip_no_rows() {
    let cities = Arc::new(StringArray::from(vec!["Berlin", "北京", "Zurich"]));
    let signed = ValueStatistics::new(Some("北京".into()), Some("Zurich".into()), None, Some(0), true);
    let file = with_statistics(cities, Statistics::ByteArray(signed));
    assert_eq!(query(&file, "select c from t where c = 'Berlin'"), ["Berlin"]);
    assert_eq!(query(&file, "select c from t where c > 'Zurich'"), ["北京"]);
}

#[test]
fn a_missing_count_of_nulls_is_not_zero() {
    let statistics = Statistics::int32(Some(1), Some(1), None, None, false);
    let file = with_statistics(Arc::new(Int32Array::from(vec![Some(1), None])), statistics);
    assert_eq!(query(&file, "select count(*) as n from t where c is null"), [1]);
}

#[test]
fn nan_is_found_though_the_bounds_leave_it_out() {
    let file = file_of(&[Arc::new(Float64Array::from(vec![5.0])), Arc::new(Float64Array::from(vec![1.0, f64::NAN]))]);
    assert_eq!(query(&file, "select count(*) as n from t where c > 9"), [1]);
    assert_eq!(query(&file, "select count(*) as n from t where c <> 1"), [2]);
    assert_eq!(query(&file, "select c from t order by c desc limit 1"), ["NaN"]);
}

#[test]
fn an_interval_keeps_its_months_days_and_milliseconds() {
    let field = "required fixed_len_byte_array(12) i (INTERVAL);";
    let file = raw_file(&format!("{field} required group s {{ {field} }}"), &[], |column| {
        let ColumnWriter::FixedLenByteArrayColumnWriter(column) = column else { panic!() };
        column.write_batch(&[[14u32, 3, 5000].map(u32::to_le_bytes).concat().into()], None, None).unwrap();
    });
    for name in ["i", "s.i"] {
        let later = query(&file, &format!("select timestamp'2024-01-01 00:00:00' + {name} as later from t"));
        assert_eq!(later, ["2025-03-04T00:00:05"]);
    }
}

/// Makes a file with a date, an array of that date, and an `INT96` time of `seconds` on that day in UTC.
fn spark_file(notes: &[(&str, &str)], day: i32, seconds: u64) -> Vec<u8> {
    raw_file("required int32 d (DATE); repeated int32 days (DATE); required int96 ts;", notes, |column| {
        let (nanos, julian_day) = (seconds * 1_000_000_000, (day + 2_440_588) as u32);
        let time = Int96::from(vec![nanos as u32, (nanos >> 32) as u32, julian_day]);
        match column {
            ColumnWriter::Int32ColumnWriter(column) => column.write_batch(&[day], Some(&[1]), Some(&[0])),
            ColumnWriter::Int96ColumnWriter(column) => column.write_batch(&[time], None, None),
            _ => panic!(),
        }
        .unwrap();
    })
}

#[test]
fn each_file_is_read_in_the_calendar_that_its_footer_names() {
    const JULIAN_YEAR_1: i32 = -719_164;
    let legacy = [("version", "3.5.1"), ("legacyDateTime", ""), ("legacyINT96", ""), ("timeZone", "UTC")];
    let files: [(&[_], _, _, _); 7] = [
        (&legacy, JULIAN_YEAR_1, "0001-01-01", "0001-01-01"),
        (&[("version", "2.4.8")], -141_428, "1582-10-04", "1582-10-04"),
        (&[("version", "2.4.8")], 19_753, "2024-01-31", "2024-01-31"),
        (&[("sql.parquet.row.metadata", "{}")], JULIAN_YEAR_1, "0001-01-01", "0001-01-01"),
        (&[("version", "3.0.3")], JULIAN_YEAR_1 + 2, "0001-01-01", "0001-01-03"),
        (&[("version", "3.5.1")], JULIAN_YEAR_1 + 2, "0001-01-01", "0001-01-01"),
        (&[], -141_428, "1582-10-14", "1582-10-14"),
    ];
    let (scratch, mut expected) = (Scratch::new(), Vec::new());
    for (k, (notes, day, date, date_of_time)) in files.into_iter().enumerate() {
        scratch.write(&format!("in/k={k}/a.parquet"), spark_file(notes, day, 60));
        expected.push(json!({"d": date, "days": [date], "ts": format!("{date_of_time}T00:01:00+00:00"), "k": k}));
    }
    assert_eq!(scratch.run("load parquet.`in` as t; select * from t order by k").rows(), expected);
    let cluster = Cluster::start();
    assert_eq!(cluster.run(&scratch, "load parquet.`in` as t; select * from t order by k").rows(), expected);
    let script = "load parquet.`in` as t; select count(*) as n from t where d = '0001-01-01'";
    assert_eq!(scratch.run(script).rows(), [json!({"n": 4})]);
}

#[test]
fn an_old_time_of_spark_2_keeps_its_wall_clock_in_the_writers_zone() {
    // Spark 2 wrote noon in Shanghai as 04:00, though the clocks there were 8:05:43 ahead in 1800.
    let notes = [("version", "3.5.1"), ("legacyINT96", ""), ("timeZone", "Asia/Shanghai")];
    assert_eq!(query(&spark_file(&notes, -62_091, 4 * 3600), "select ts from t"), ["1800-01-01T03:54:17+00:00"]);
}

/// 2024-01-01 00:00:00, in nanoseconds.
const NEW_YEAR: i64 = 1_704_067_200_000_000_000;

fn nanosecond_file(time: i64) -> Vec<u8> {
    file_of(&[Arc::new(TimestampNanosecondArray::from(vec![Some(time), None]))])
}

#[test]
fn nanoseconds_are_compared_with_any_time() {
    let file = nanosecond_file(NEW_YEAR + 1);
    for condition in [
        "c < '9999-12-31'",
        "c between timestamp'0001-01-01' and date'9999-12-31'",
        "c not in ('9999-12-31', '2024-01-01')",
        "c > date'2024-01-01'",
        "exists (select 1 from values (timestamp'9999-12-31') as v(far) where c < far)",
    ] {
        assert_eq!(query(&file, &format!("select count(*) as n from t where {condition}")), [1], "{condition}");
    }
    let join = "select count(*) as n from t join values (timestamp'9999-12-31'), (timestamp'2024-01-01') v(u) on c = u";
    assert_eq!(query(&file, join), [0]);
    assert_eq!(query(&nanosecond_file(NEW_YEAR), join), [1]);
}

#[test]
fn nanoseconds_meet_a_far_time_in_one_column() {
    let (file, both) = (nanosecond_file(NEW_YEAR), ["2024-01-01T00:00:00", "9999-12-31T00:00:00"]);
    assert_eq!(query(&file, "select coalesce(c, timestamp'9999-12-31') as c from t order by 1"), both);
    assert_eq!(query(&file, "select c from t where c is not null union select timestamp'9999-12-31' order by 1"), both);
}

#[test]
fn a_save_has_nanoseconds_only_if_a_value_needs_them() {
    let scratch = Scratch::new();
    scratch.write("fine.parquet", nanosecond_file(NEW_YEAR + 1));
    scratch.write("round.parquet", nanosecond_file(NEW_YEAR));
    let copy =
        |from: &str, to: &str| scratch.run(&format!("load parquet.`{from}` as t; save append t as parquet.`{to}`"));
    copy("fine.parquet", "nanos").rows();
    copy("round.parquet", "nanos").rows();
    let rows = scratch.run("load parquet.`nanos` as t; select c from t where c is not null order by c").rows();
    assert_eq!(rows, [json!({"c": "2024-01-01T00:00:00"}), json!({"c": "2024-01-01T00:00:00.000000001"})]);

    // Nanoseconds cannot hold the year 9999, so the two may not meet in one folder.
    let far =
        |to: &str| scratch.run(&format!("select timestamp'9999-12-31' as c as t; save append t as parquet.`{to}`"));
    far("nanos").assert_error(&["9999-12-31", "`c`"]);
    copy("round.parquet", "micros").rows();
    far("micros").rows();
    copy("fine.parquet", "micros").assert_error(&["nanoseconds"]);
    assert_eq!(scratch.run("load parquet.`micros` as t").rows().len(), 3);
}

#[test]
fn a_column_may_have_any_name() {
    let script = "select 1 as `#row`, 2 as `#first` as t; save t as parquet.`out`; load parquet.`out` as t";
    assert_eq!(Scratch::new().run(script).rows(), [json!({"#row": 1, "#first": 2})]);
}
