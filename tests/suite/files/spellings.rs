//! The quick readers of plain numbers and dates agree with the general ones.

use std::sync::Arc;

use base::time::Tz;
use fastrand::Rng;
use types::arrow::array::{ArrayRef, StringViewArray};
use types::arrow::datatypes::DataType::{Date32, Decimal128, Float64, Int32, Int64};
use types::{Caster, Spellings, Strictness, Survey};

/// A number or a date, often with one character out of place.
fn text(rng: &mut Rng) -> String {
    let digits = |rng: &mut Rng, most: usize| (0..rng.usize(..=most)).map(|_| rng.digit(10)).collect::<String>();
    let mut text = match rng.u8(..5) {
        0 => digits(rng, 17),
        1 => format!("-{}", digits(rng, 11)),
        2 => format!("{}.{}", digits(rng, 5), digits(rng, 4)),
        3 => format!("-{}.{}", digits(rng, 9), digits(rng, 9)),
        _ => format!("{:04}-{:02}-{:02}", rng.u32(..10_000), rng.u32(..14), rng.u32(..33)),
    };
    if rng.u8(..3) == 0 && !text.is_empty() {
        let at = rng.usize(..text.len());
        text.replace_range(at..=at, rng.choice([".", "-", "/", ":", " ", "e", "é", "\0", "+"]).unwrap());
    }
    text
}

#[test]
fn a_column_is_read_as_a_cast_would() {
    let (mut rng, caster) = (Rng::with_seed(1), Caster::new(Tz::UTC, Strictness::Exact));
    for text in (0..20_000).map(|_| text(&mut rng)) {
        let texts: ArrayRef = Arc::new(StringViewArray::from(vec![None, Some(text.as_str())]));
        for to in [Int32, Int64, Float64, Decimal128(6, 2), Decimal128(38, 30), Date32] {
            assert_eq!(&caster.read(&texts, &to).unwrap(), &caster.attempt(&texts, &to).unwrap(), "{text:?} as {to}");
        }
    }
}

#[test]
fn a_column_gets_the_type_that_its_values_would() {
    let (mut rng, spellings) = (Rng::with_seed(2), Spellings { infers: true, ..Spellings::default() });
    for text in (0..20_000).map(|_| text(&mut rng)) {
        for first in ["1", "1.5", "1.250", "12345678901234567890123456789012345", "2024-01-31"] {
            let mut column = Survey::default();
            column.add_all(&StringViewArray::from(vec![first, &text]), &spellings, false);
            let one_by_one = Survey::of([first, &text], &spellings);
            for presumption in types::Presumption::ALL {
                let data_type = |survey: &Survey| {
                    survey.convention(presumption).ok().map(|found| survey.spelling(found).data_type(Tz::UTC))
                };
                assert_eq!(data_type(&column), data_type(&one_by_one), "{first} and {text:?}");
            }
        }
    }
}
