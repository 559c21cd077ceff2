//! Lists and maps.

use indexmap::{IndexMap, IndexSet};
use keelson_yaml::MAX_DEPTH;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Args, Filter, Result, invalid};
use crate::jinja::values::{is_list, items, pairs, settle};

const MAX_ITEMS: usize = 1_000_000;

pub(super) const FILTERS: &[(&str, Filter)] = &[
    ("combine", combine),
    ("dict2items", |value, args| {
        let names = [args.text(0, "key_name", "key"), args.text(1, "value_name", "value")];
        Ok(pairs(value)?
            .into_iter()
            .map(|(key, item)| Value::from_pairs(names.iter().zip([key, item])))
            .collect())
    }),
    ("items2dict", |value, args| {
        let (key, name) = (args.text(0, "key_name", "key"), args.text(1, "value_name", "value"));
        let entries =
            value.try_iter()?.map(|item| Ok((settle(&item.get_attr(&key)?)?, item.get_attr(&name)?)));
        Ok(Value::from_pairs(entries.collect::<Result<Vec<_>>>()?))
    }),
    ("extract", |key, args| {
        let more = args.get(1, "morekeys").map_or(Ok(Vec::new()), |more| one_or_many(&more))?;
        [key]
            .into_iter()
            .chain(&more)
            .try_fold(args.required(0, "container")?, |value, key| value.get_item(key))
    }),
    ("flatten", |value, args| {
        let skips_nulls = args.get(1, "skip_nulls").is_none_or(|skips| skips.is_true());
        let levels = args.integer(0, "levels")?.unwrap_or(MAX_DEPTH as i64);
        Ok(flatten(&settle(value)?, levels, skips_nulls)?.into())
    }),
    ("unique", unique),
    ("union", |value, args| combine_sets(value, args, |a, b| a.union(b).cloned().collect())),
    ("intersect", |value, args| combine_sets(value, args, |a, b| a.intersection(b).cloned().collect())),
    ("difference", |value, args| combine_sets(value, args, |a, b| a.difference(b).cloned().collect())),
    ("symmetric_difference", |value, args| {
        combine_sets(value, args, |a, b| a.symmetric_difference(b).cloned().collect())
    }),
    ("zip", |value, args| zip(value, args, None)),
    ("zip_longest", |value, args| zip(value, args, Some(args.named("fillvalue").unwrap_or(().into())))),
    ("product", product),
    ("subelements", |value, args| {
        let path = args.required(0, "subelements")?.to_string();
        let mut found = Vec::new();
        for item in items(value)? {
            let inner =
                path.split('.').try_fold(item.clone(), |value, key| value.get_attr(key)).unwrap_or_default();
            if !inner.is_undefined() || !args.flag(1, "skip_missing") {
                found.extend(
                    items(&settle(&inner)?)?.into_iter().map(|inner| Value::from([item.clone(), inner])),
                );
            }
        }
        Ok(found.into())
    }),
];

/// Python's `dict`, which unlike minijinja's also takes a list of pairs.
pub(super) fn dict(args: &[Value]) -> Result {
    let pair = |pair: &Value| match &items(pair)?[..] {
        [key, value] => Ok((key.clone(), value.clone())),
        _ => Err(invalid("`dict` needs pairs")),
    };
    let entries =
        |arg: &Value| if is_list(arg) { items(arg)?.iter().map(pair).collect() } else { pairs(arg) };
    Ok(Value::from_pairs(args.iter().map(entries).collect::<Result<Vec<_>>>()?.concat()))
}

fn one_or_many(value: &Value) -> Result<Vec<Value>> {
    if is_list(value) { items(value) } else { Ok(vec![value.clone()]) }
}

fn flatten(list: &Value, levels: i64, skips_nulls: bool) -> Result<Vec<Value>> {
    let mut flat = Vec::new();
    for item in items(list)? {
        if is_list(&item) && levels > 0 {
            flat.extend(flatten(&item, levels - 1, skips_nulls)?);
        } else if !(skips_nulls && (item.is_none() || matches!(item.as_str(), Some("None" | "null")))) {
            flat.push(item);
        }
    }
    Ok(flat)
}

fn set(list: &Value) -> Result<IndexSet<Value>> {
    Ok(settle(list)?.try_iter()?.collect())
}

/// Ansible's order is that of a Python set, and so changes from run to run. Here it is the order of the lists.
fn combine_sets(
    value: &Value,
    args: &Args,
    combine: fn(&IndexSet<Value>, &IndexSet<Value>) -> Value,
) -> Result {
    Ok(combine(&set(value)?, &set(&args.required(0, "b")?)?))
}

fn unique(value: &Value, args: &Args) -> Result {
    let mut seen = IndexMap::new();
    for item in items(value)? {
        let key = settle(&args.get(1, "attribute").map_or(Ok(item.clone()), |name| item.get_item(&name))?)?;
        let folded = key.as_str().filter(|_| !args.flag(0, "case_sensitive")).map(str::to_lowercase);
        seen.entry(folded.map_or(key, Value::from)).or_insert(item);
    }
    Ok(seen.into_values().collect())
}

fn lists(value: &Value, args: &Args) -> Result<Vec<Vec<Value>>> {
    [value].into_iter().chain(&args.positional).map(items).collect()
}

fn zip(value: &Value, args: &Args, filler: Option<Value>) -> Result {
    let lists = lists(value, args)?;
    let lengths = lists.iter().map(Vec::len);
    let length = if filler.is_some() { lengths.max() } else { lengths.min() };
    let row = |index| {
        lists
            .iter()
            .map(|list| list.get(index).or(filler.as_ref()))
            .map(|item: Option<&Value>| item.cloned())
            .collect::<Value>()
    };
    Ok((0..length.unwrap_or(0)).map(row).collect())
}

fn product(value: &Value, args: &Args) -> Result {
    let mut rows = vec![Vec::new()];
    for list in lists(value, args)? {
        if rows.len().saturating_mul(list.len()) > MAX_ITEMS {
            return Err(invalid(format!("the product has more than the limit of {MAX_ITEMS} items")));
        }
        rows = rows
            .iter()
            .flat_map(|row| list.iter().map(move |item| [&row[..], std::slice::from_ref(item)].concat()))
            .collect();
    }
    Ok(rows.into_iter().collect())
}

fn combine(value: &Value, args: &Args) -> Result {
    let recursive = args.named("recursive").is_some_and(|recursive| recursive.is_true());
    let list_merge = args.named("list_merge").map_or("replace".to_owned(), |how| how.to_string());
    let maps = flatten(&[value].into_iter().chain(&args.positional).collect(), 1, true)?;
    let empty = Value::from_pairs::<_, Value, Value>([]);
    maps.iter().try_fold(empty, |low, high| merge(&low, high, recursive, &list_merge))
}

fn merge(low: &Value, high: &Value, recursive: bool, list_merge: &str) -> Result {
    let mut merged: IndexMap<_, _> = pairs(low)?.into_iter().collect();
    for (key, new) in pairs(high)? {
        let value = match merged.get(&key) {
            Some(old) if recursive && old.kind() == ValueKind::Map && new.kind() == ValueKind::Map => {
                merge(&settle(old)?, &new, recursive, list_merge)?
            }
            Some(old) if is_list(old) && is_list(&new) => merge_lists(items(old)?, items(&new)?, list_merge)?,
            _ => new,
        };
        merged.insert(key, value);
    }
    Ok(Value::from_pairs(merged))
}

fn merge_lists(mut old: Vec<Value>, new: Vec<Value>, how: &str) -> Result {
    if how.ends_with("_rp") {
        old.retain(|item| !new.contains(item));
    }
    Ok(Value::from(match how {
        "replace" => new,
        "keep" => old,
        "append" | "append_rp" => [old, new].concat(),
        "prepend" | "prepend_rp" => [new, old].concat(),
        _ => {
            return Err(invalid(
                "`list_merge` must be replace, keep, append, prepend, append_rp or prepend_rp",
            ));
        }
    }))
}
