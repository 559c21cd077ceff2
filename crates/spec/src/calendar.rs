//! systemd's calendar expressions, as `systemd.time(7)` describes them.

use std::ops::RangeInclusive;

const SHORTHANDS: [&str; 12] = [
    "minutely",
    "hourly",
    "daily",
    "weekly",
    "monthly",
    "quarterly",
    "semiannually",
    "semi-annually",
    "biannually",
    "bi-annually",
    "yearly",
    "annually",
];
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub fn is_schedule(text: &str) -> bool {
    let mut words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
    if words.len() > 1 {
        words.pop_if(|word| is_zone(word));
    }
    if matches!(words[..], [word] if SHORTHANDS.contains(&word.to_lowercase().as_str())) {
        return true;
    }
    let mut words = words.into_iter().peekable();
    let parts = [is_weekdays, is_date, is_time].map(|is_part| words.next_if(|word| is_part(word)).is_some());
    parts.contains(&true) && words.next().is_none()
}

/// Only the host knows its zones, so this goes by the form: `UTC`, `CET` or `Europe/Berlin`.
fn is_zone(word: &str) -> bool {
    let is_region = word.contains('/') && word.starts_with(|c: char| c.is_ascii_uppercase());
    is_region || word.eq_ignore_ascii_case("utc") || word.bytes().all(|byte| byte.is_ascii_uppercase())
}

fn is_weekdays(word: &str) -> bool {
    let day = |name: &str| DAYS.iter().position(|day| name == *day || name == &day[..3]);
    let word = word.to_lowercase();
    word.strip_suffix(',').unwrap_or(&word).split(',').all(|item| {
        let (first, last) = item.split_once("..").or(item.split_once('-')).unwrap_or((item, item));
        day(first).zip(day(last)).is_some_and(|(first, last)| first <= last)
    })
}

fn is_date(word: &str) -> bool {
    let is_day =
        |day| is_field(day, 1..=31) || word.contains('~') && is_field(&day.replace('/', ","), 1..=28);
    match word.split(['-', '~']).collect::<Vec<_>>()[..] {
        [month, day] => is_field(month, 1..=12) && is_day(day),
        [year, month, day] => {
            (is_field(year, 1970..=2199) || is_field(year, 0..=99)) && is_field(month, 1..=12) && is_day(day)
        }
        _ => false,
    }
}

fn is_time(word: &str) -> bool {
    let fields: Vec<_> = word.split(':').collect();
    let limits = fields.iter().zip([23, 59, 59]);
    matches!(fields.len(), 2 | 3) && limits.into_iter().all(|(field, most)| is_field(field, 0..=most))
}

/// `*`, or a list of values and ranges, each of which may repeat: `0/15`, `8..18/2`.
fn is_field(field: &str, allowed: RangeInclusive<u16>) -> bool {
    let number = |text: &str| text.parse::<u16>().ok().filter(|_| !text.starts_with('+')).map(u32::from);
    let fits = |value: &u32| u16::try_from(*value).is_ok_and(|value| allowed.contains(&value));
    let is_item = |item: &str| {
        let (span, step) = match item.split_once('/') {
            Some((span, step)) => (span, number(step).filter(|step| *step > 0)?),
            None => (item, 0),
        };
        let (first, last) = match span.split_once("..") {
            Some((first, last)) => (number(first)?, number(last)?),
            None => (number(span)?, number(span)? + step),
        };
        Some(fits(&first) && fits(&last) && first <= last)
    };
    field == "*" || field.split(',').all(|item| is_item(item) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "daily|Weekly|hourly UTC|02:30|*-*-* 02:00:00|*:0/15|Mon..Fri 08..18/2:00|Sat,Sun|mon-wed, 3:0|\
                        *-*-01 00:00 Europe/Berlin|Mon *-05~07/1|12-24|2030-01-01|00/6:00|Sunday *-*-1,15 4:05:06";
    const BAD: &str = "0 2 * * *|*/5 * * * *|@daily||nightly|25:00|*:*/5|every day|6h|Fri..Mon|*-13-01|2:60|daily 02:00|\
                       02:00 Mon|*:0/0|*:30/45|1:2:3:4|2";

    #[test]
    fn schedules_are_judged_as_systemd_judges_them() {
        for (cases, is_good) in [(GOOD, true), (BAD, false)] {
            for case in cases.split('|') {
                assert_eq!(is_schedule(case), is_good, "{case}");
                match std::process::Command::new("systemd-analyze").args(["calendar", case]).output() {
                    Ok(output) => assert_eq!(output.status.success(), is_good, "systemd on {case}"),
                    #[allow(clippy::print_stderr)]
                    Err(_) => eprintln!("skipped the comparison: there is no systemd-analyze"),
                }
            }
        }
    }
}
