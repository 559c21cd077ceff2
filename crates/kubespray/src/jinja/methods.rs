//! Python's methods on text, lists and maps, beyond those that minijinja-contrib has.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::values::{is_list, items, pairs, settle};
use super::{invalid, locked};

pub(super) fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    if value.is_undefined() || (method != "get" && args.iter().any(Value::is_undefined)) {
        return Err(ErrorKind::UndefinedError.into());
    }
    let argument = args.first().and_then(Value::as_str);
    Ok(match (value.as_str(), method, argument) {
        (Some(text), "removeprefix", Some(prefix)) => text.strip_prefix(prefix).unwrap_or(text).into(),
        (Some(text), "removesuffix", Some(suffix)) => text.strip_suffix(suffix).unwrap_or(text).into(),
        (Some(text), "rsplit", Some(separator)) => {
            let most =
                args.get(1).and_then(Value::as_usize).map_or(usize::MAX, |splits| splits.saturating_add(1));
            text.rsplitn(most, separator).collect::<Vec<_>>().into_iter().rev().collect()
        }
        (Some(text), "partition", Some(separator)) => Value::from_iter(
            text.split_once(separator).map_or([text, "", ""], |(head, tail)| [head, separator, tail]),
        ),
        (Some(text), "rpartition", Some(separator)) => Value::from_iter(
            text.rsplit_once(separator).map_or(["", "", text], |(head, tail)| [head, separator, tail]),
        ),
        (Some(text), "zfill", _) => {
            let width = args.first().and_then(Value::as_usize).filter(|&width| width < 1024);
            format!("{text:0>0$}", width.ok_or_else(|| invalid("zfill needs a width below 1024"))?).into()
        }
        (Some(_), "join" | "format", _) => {
            let settled = args.iter().map(|arg| if arg.is_kwargs() { Ok(arg.clone()) } else { settle(arg) });
            let args = settled.collect::<Result<Vec<_>, _>>()?;
            return minijinja_contrib::pycompat::unknown_method_callback(state, value, method, &args);
        }
        (None, "index", _) if is_list(value) => {
            let position = value.try_iter()?.position(|item| Some(&item) == args.first());
            position.ok_or_else(|| invalid("the list does not have the item that `index` looks for"))?.into()
        }
        (None, "copy", _) => value.clone(),
        _ => return minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args),
    })
}

/// A copy of a list or map that `append`, `extend` and `update` work on.
pub(super) fn mutable(value: &Value) -> Result<Value, Error> {
    Ok(match value.kind() {
        ValueKind::Map => Value::from_object(MutableMap(Mutex::new(pairs(value)?.into_iter().collect()))),
        _ if is_list(value) => Value::from_object(MutableList(Mutex::new(items(value)?))),
        _ => value.clone(),
    })
}

#[derive(Debug)]
struct MutableList(Mutex<Vec<Value>>);

#[derive(Debug)]
struct MutableMap(Mutex<IndexMap<Value, Value>>);

/// Settling copies the argument, so nothing can come to contain itself.
fn only_argument(state: &State, args: &[Value]) -> Result<Value, Error> {
    let [argument] = args else { return Err(invalid("the method takes one argument")) };
    let argument = settle(argument)?;
    state.consume_fuel(argument.to_string().len() as u64 / 4)?;
    Ok(argument)
}

impl Object for MutableList {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        locked(&self.0).get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(locked(&self.0).len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let more = match method {
            "append" => vec![only_argument(state, args)?],
            "extend" => items(&only_argument(state, args)?)?,
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        locked(&self.0).extend(more);
        Ok(().into())
    }
}

impl Object for MutableMap {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        locked(&self.0).get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(locked(&self.0).keys().cloned().collect())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        if method != "update" {
            return Err(ErrorKind::UnknownMethod.into());
        }
        let more = pairs(&only_argument(state, args)?)?;
        locked(&self.0).extend(more);
        Ok(().into())
    }
}
