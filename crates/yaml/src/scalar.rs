//! The types that YAML 1.1 gives to unquoted scalars.

use crate::Value;

/// What an unquoted `text` means. An integer too large for 64 bits stays text, so that no digit is lost.
pub fn resolve_plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Value::Bool(true, text.into())
        }
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Value::Bool(false, text.into())
        }
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN, text.into()),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => Value::Str(text.into()),
        _ => match (integer(text), float(text)) {
            (Some(number), _) => Value::Int(number, text.into()),
            (_, Some(number)) => Value::Float(number, text.into()),
            _ if is_timestamp(text) => Value::Timestamp(text.into()),
            _ => Value::Str(text.into()),
        },
    }
}

fn split_sign(text: &str) -> (i8, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn all_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

fn digits(text: &str, radix: u32) -> Option<i128> {
    all_digits(text, radix).then(|| i128::from_str_radix(&text.replace('_', ""), radix).ok())?
}

/// Decimal, or base 60 as in `1:30`.
fn sexagesimal(text: &str) -> Option<i128> {
    let mut places = text.split(':');
    let first = places.next().filter(|first| !first.starts_with('_'))?;
    places.try_fold(digits(first, 10)?, |sum, place| {
        let place = digits(place, 10).filter(|n| *n < 60 && place.len() <= 2 && !place.contains('_'))?;
        sum.checked_mul(60)?.checked_add(place)
    })
}

fn integer(text: &str) -> Option<i64> {
    let (sign, body) = split_sign(text);
    let magnitude = match body.as_bytes() {
        [b'0', b'b', ..] => digits(&body[2..], 2),
        [b'0', b'x', ..] => digits(&body[2..], 16),
        [b'0', ..] => digits(body, 8),
        _ => sexagesimal(body),
    }?;
    i64::try_from(magnitude * i128::from(sign)).ok()
}

fn float(text: &str) -> Option<f64> {
    let (sign, body) = split_sign(text);
    if matches!(body, ".inf" | ".Inf" | ".INF") {
        return Some(f64::from(sign) * f64::INFINITY);
    }
    let (whole, rest) = body.split_once('.')?;
    let (fraction, power) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let power_is_signed = matches!(power.as_bytes(), [] | [_, b'+' | b'-', ..]) && !power.contains('_');
    let starts_with_digit = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
    let starts_well = starts_with_digit(whole) || (text.starts_with('.') && starts_with_digit(fraction));
    if !starts_well || !power_is_signed || !all_digits(fraction, 10) {
        return None;
    }
    let magnitude = if whole.contains(':') && power.is_empty() {
        sexagesimal(whole)? as f64 + format!("0.{}", fraction.replace('_', "")).parse::<f64>().ok()?
    } else {
        body.replace('_', "").parse().ok()?
    };
    Some(f64::from(sign) * magnitude)
}

fn is_timestamp(text: &str) -> bool {
    let number = |part: &str, widths: &[usize]| {
        widths.contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    let three = |text: &str, separator: char, widths: [&[usize]; 3]| {
        let mut parts = text.split(separator);
        widths.iter().all(|widths| parts.next().is_some_and(|part| number(part, widths)))
            && parts.next().is_none()
    };
    let Some((date, time)) = text.split_once(['T', 't', ' ', '\t']) else {
        return three(text, '-', [&[4], &[2], &[2]]);
    };
    let (time, zone) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let (clock, fraction) = time.trim().split_once('.').unwrap_or((time.trim(), ""));
    let zone_is_valid = matches!(zone, "" | "Z") || {
        let (hours, minutes) = zone[1..].split_once(':').unwrap_or((&zone[1..], "00"));
        !zone.starts_with('Z') && number(hours, &[1, 2]) && number(minutes, &[2])
    };
    three(date, '-', [&[4], &[1, 2], &[1, 2]])
        && three(clock, ':', [&[1, 2], &[2], &[2]])
        && number(fraction, &[fraction.len()])
        && zone_is_valid
}
