//! The ways in which Kubernetes and Go write numbers, switches, durations and quantities.

/// As `strconv.ParseBool` reads it.
pub fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// As a flag takes it, where `0x10` and `010` are not decimal.
pub fn integer(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let digits = digits.replace('_', "");
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)].into_iter();
    let mut prefixed = prefixed.filter_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.find(|(rest, _)| !rest.is_empty()).unwrap_or((&digits, 10));
    i64::from_str_radix(digits, radix).ok().filter(|number| *number >= 0).map(|number| sign * number)
}

fn leading_decimal(text: &str) -> Option<(f64, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, rest))
}

/// The seconds in a duration such as `1h30m`.
pub fn duration(text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 7] =
        [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut seconds = 0.0;
    if rest != "0" {
        loop {
            let (number, after) = leading_decimal(rest)?;
            let (unit, scale) = UNITS.iter().find(|(unit, _)| after.starts_with(unit))?;
            (seconds, rest) = (seconds + number * scale, &after[unit.len()..]);
            if rest.is_empty() {
                break;
            }
        }
    }
    Some(if text.starts_with('-') { -seconds } else { seconds })
}

/// The number before the unit of a quantity such as `256Mi`, which may not be negative.
pub fn quantity(text: &str) -> Option<f64> {
    const UNITS: [&str; 16] =
        ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let (number, unit) = leading_decimal(text.strip_prefix('+').unwrap_or(text))?;
    let is_exponent = unit.strip_prefix(['e', 'E']).is_some_and(|power| power.parse::<i32>().is_ok());
    (UNITS.contains(&unit) || is_exponent).then_some(number)
}

/// The items of a list with commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The entries of `a=1,b=2`, or of `a<1,b<2` as eviction thresholds are written.
pub fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = items(text).map(|item| item.split_once(['=', '<']).unwrap_or((item, "")));
    pairs.map(|(key, value)| (key.trim(), value.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_go_reads_them() {
        let seconds = ["0", "1h30m", "1.5s", "-2m", "500ms"].map(|text| duration(text).unwrap());
        assert_eq!(seconds, [0.0, 5400.0, 1.5, -120.0, 0.5]);
        assert_eq!(["", "30", "1d", "5 m", "1h30", "m"].map(duration), [None; 6]);
        assert_eq!(
            ["256Mi", "1.5", "100m", "1e3"].map(|text| quantity(text).unwrap()),
            [256.0, 1.5, 100.0, 1.0]
        );
        assert_eq!(["256MB", "1K", "1gi", "-1", "1 Gi", "", "10%"].map(quantity), [None; 7]);
        assert_eq!(
            ["0", "-5", "0x10", "010", "1_000"].map(|text| integer(text).unwrap()),
            [0, -5, 16, 8, 1000]
        );
        assert_eq!(["", "8GB", "1.5", "09", "--1"].map(integer), [None; 5]);
    }
}
