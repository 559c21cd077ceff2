//! Host names with ranges and ports: `node[01:12].example.org:2222`.

use keelson_problem::Problem;

use super::MAX_HOSTS;

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const MAX_PATTERN_BYTES: usize = 1024;

pub(super) fn expand(pattern: &str) -> Result<(Vec<String>, Option<i64>), Problem> {
    if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
        return Err(Problem::new(format!("a host's name must have 1 to {MAX_PATTERN_BYTES} bytes")));
    }
    let (mut rest, port) = split_port(pattern);
    let mut names = vec![String::new()];
    while let Some((head, tail)) = rest.split_once('[') {
        let invalid = |cause: &str| {
            Problem::new(format!("the host range in `{pattern}` {cause}"))
                .hint("ranges look like node[1:5], node[01:20:2] or node-[a:f]")
        };
        let (range, tail) = tail.split_once(']').ok_or_else(|| invalid("has no closing `]`"))?;
        let items = range_items(range, MAX_HOSTS / names.len().max(1)).map_err(|cause| invalid(&cause))?;
        names =
            names.iter().flat_map(|name| items.iter().map(move |item| [name, head, item].concat())).collect();
        rest = tail;
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    Ok((names, port))
}

fn split_port(pattern: &str) -> (&str, Option<i64>) {
    let Some((host, port)) = pattern.rsplit_once(':') else { return (pattern, None) };
    let Some(port) = port.parse::<u32>().ok().map(i64::from) else { return (pattern, None) };
    if let Some(inner) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        return (inner, Some(port));
    }
    // A colon outside a range makes it an IPv6 address, whose last part is no port.
    let is_ipv6 = host.split('[').any(|part| match part.split_once(']') {
        Some((_range, after)) => after.contains(':'),
        None => part.contains(':'),
    });
    if is_ipv6 { (pattern, None) } else { (host, Some(port)) }
}

fn range_items(range: &str, most: usize) -> Result<Vec<String>, String> {
    let (first, last, step) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, "1"),
        [first, last, step] => (first, last, step),
        _ => return Err("is not first:last or first:last:step".into()),
    };
    let first = if first.is_empty() { "0" } else { first };
    let step = step.parse().ok().filter(|&step: &usize| step > 0).ok_or("needs a step of 1 or more")?;
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    let letters = letter(first).zip(letter(last));
    let (from, to) = letters
        .or(first.parse().ok().zip(last.parse().ok()))
        .ok_or("must run from a number to a number, or from a letter to a letter")?;
    let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
    if width > 0 && width != last.len() {
        return Err("has leading zeros, so both ends need the same number of digits".into());
    }
    if from > to {
        // Ansible takes numbers that run backwards as no hosts.
        return if letters.is_some() { Err("runs backwards".into()) } else { Ok(Vec::new()) };
    }
    if (to - from) / step >= most {
        return Err(format!("names more hosts than the limit of {MAX_HOSTS}"));
    }
    let item = |n: usize| if letters.is_some() { LETTERS[n..=n].to_owned() } else { format!("{n:0width$}") };
    Ok((from..=to).step_by(step).map(item).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_ranges_and_splits_ports() {
        for (pattern, names, port) in [
            ("n[08:10].x:22", "n08.x n09.x n10.x", Some(22)),
            ("r[a:c:2]-[:1]", "ra-0 ra-1 rc-0 rc-1", None),
            ("2001:db8::1", "2001:db8::1", None),
            ("[2001:db8::1]:2222", "2001:db8::1", Some(2222)),
            ("fd00::[1:2]", "fd00::1 fd00::2", None),
        ] {
            let (found, found_port) = expand(pattern).unwrap();
            assert_eq!((found.join(" ").as_str(), found_port), (names, port));
        }
    }

    #[test]
    fn refuses_ranges_that_multiply_past_the_limit() {
        assert!(expand("n[1:999]-[1:999]").unwrap_err().message.contains("limit of 100000"));
        assert!(expand("n[0:18446744073709551615]").is_err());
    }
}
