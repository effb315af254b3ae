//! Text that spells a number, read without rounding.

use std::cmp::Ordering;

/// A number in decimal digits, such as `-12.50` or `1e9`.
#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: Option<i32>,
}

impl<'a> Number<'a> {
    /// Parses a number, which may have spaces round it. Returns None for any other text.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let digits = |text: &'a [u8]| text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let (negative, rest) = match text.trim_ascii() {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] | rest => (false, rest),
        };
        let (whole, rest) = digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&rest[..0], rest), digits);
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', exponent @ ..] => Some(str::from_utf8(exponent).ok()?.parse().ok()?),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    /// Returns the significant digits, and how many places the decimal point stands to the right of where they start.
    fn significant(&self) -> (impl Iterator<Item = u8> + Clone, i64) {
        let digits = self.whole.iter().chain(self.fraction).map(|digit| digit - b'0');
        let leading = digits.clone().take_while(|digit| *digit == 0).count();
        let trailing = digits.clone().rev().take_while(|digit| *digit == 0).count();
        let count = (self.whole.len() + self.fraction.len()).saturating_sub(leading + trailing);
        let point = self.whole.len() as i64 - leading as i64 + i64::from(self.exponent.unwrap_or(0));
        (digits.skip(leading).take(count), if count == 0 { 0 } else { point })
    }

    /// Returns how many digits the value needs before its decimal point, and how many after it.
    pub fn digits(&self) -> (u64, u64) {
        let (digits, point) = self.significant();
        (point.max(0) as u64, (digits.count() as i64 - point).max(0) as u64)
    }

    pub fn significant_digits(&self) -> usize {
        self.significant().0.count()
    }

    /// Returns the value times ten to the `scale`, rounded half away from zero, and whether that is exact. Returns None
    /// on overflow.
    pub fn scaled(&self, scale: i8) -> Option<(i128, bool)> {
        let (mut digits, point) = self.significant();
        let kept = point + i64::from(scale);
        let mut value = 0i128;
        for _ in 0..kept.min(80) {
            value = value.checked_mul(10)?.checked_add(digits.next().unwrap_or(0).into())?;
        }
        let next = digits.next();
        let value = value.checked_add((kept >= 0 && next >= Some(5)).into())?;
        Some((if self.negative { -value } else { value }, next.is_none()))
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let sign = |number: &Self| match number.significant().0.next() {
            None => 0,
            Some(_) if number.negative => -1,
            Some(_) => 1,
        };
        let ((mine, my_point), (theirs, their_point)) = (self.significant(), other.significant());
        sign(self).cmp(&sign(other)).then_with(|| {
            let size = my_point.cmp(&their_point).then_with(|| mine.cmp(theirs));
            if self.negative { size.reverse() } else { size }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_compared_exactly() {
        let compare =
            |a: &str, b: &str| Number::parse(a.as_bytes()).unwrap().compare(&Number::parse(b.as_bytes()).unwrap());
        let sorted = ["-1e3", "-3", "-0.5", "0", ".05", "9", "120", "12345678901234567891", "12345678901234567892"];
        for (at, a) in sorted.iter().enumerate() {
            for (other, b) in sorted.iter().enumerate() {
                assert_eq!(compare(a, b), at.cmp(&other), "{a} against {b}");
            }
        }
        assert_eq!(compare("1.50", "15e-1"), Ordering::Equal);
        assert_eq!(compare("-0.0", "0"), Ordering::Equal);
    }

    #[test]
    fn scaling_rounds_half_up_and_says_so() {
        let scaled = |text: &str, scale| Number::parse(text.as_bytes()).unwrap().scaled(scale);
        assert_eq!(scaled("1.005", 2), Some((101, false)));
        assert_eq!(scaled("-1.50", 1), Some((-15, true)));
        assert_eq!(scaled("0.005", 2), Some((1, false)));
        assert_eq!(scaled("0.0005", 2), Some((0, false)));
        assert_eq!(scaled("12e2", 1), Some((12000, true)));
        assert_eq!(scaled("1e60", 0), None);
    }
}
