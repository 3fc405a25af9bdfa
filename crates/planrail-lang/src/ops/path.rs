//! POSIX path names: the parts of `os.path` and `pathlib` that need no file system.

use std::sync::Arc;

use super::Metered;
use super::call::{Call, Table};
use crate::value::{Path, Result, Seq, Subtype, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

pub(super) const FUNCTIONS: Table = &[
    ("os.path.join", "path / *rest", |c| Ok(join_paths([c.arg(0)].into_iter().chain(c.rest))?.into())),
    ("os.path.basename", "p", |c| Ok(split_path(to_path_text(c.arg(0))?)[1].into())),
    ("os.path.dirname", "p", |c| Ok(split_path(to_path_text(c.arg(0))?)[0].into())),
    ("os.path.split", "p", |c| Value::try_tuple(split_path(to_path_text(c.arg(0))?).map(Value::from))),
    ("os.path.splitext", "p", |c| {
        let path = to_path_text(c.arg(0))?;
        let name = split_path(path)[1].trim_start_matches('.');
        let (root, extension) =
            path.split_at(path.len() - name.rfind('.').map_or(0, |index| name.len() - index));
        Value::try_tuple([root.into(), extension.into()])
    }),
    ("os.path.isabs", "s", |c| Ok(to_path_text(c.arg(0))?.starts_with('/').into())),
    ("os.path.normpath", "path", |c| {
        let path = to_path_text(c.arg(0))?;
        Ok(format_path(get_root(path), resolve_segments(path)).into())
    }),
    ("os.path.relpath", "path start", make_relative),
    ("pathlib.Path", "*rest", |c| Ok(new_path(&join_paths(c.rest)?, false))),
    ("pathlib.PurePath", "*rest", |c| Ok(new_path(&join_paths(c.rest)?, true))),
    ("pathlib.PurePosixPath", "*rest", |c| Ok(new_path(&join_paths(c.rest)?, true))),
];

pub(super) const METHODS: Table = &[
    ("as_posix", "self /", |c| Ok(to_path_text(c.arg(0))?.into())),
    ("is_absolute", "self /", |c| Ok(to_path_text(c.arg(0))?.starts_with('/').into())),
    ("joinpath", "self / *rest", |c| {
        Ok(derive_path(c.arg(0), &join_paths([c.arg(0)].into_iter().chain(c.rest))?))
    }),
    ("with_name", "self / name", |c| replace_name(c, c.str(1)?)),
    ("with_stem", "self / stem", |c| {
        replace_name(c, &[c.str(1)?, split_suffix(get_name(to_path_text(c.arg(0))?))[1]].concat())
    }),
    ("with_suffix", "self / suffix", |c| match c.str(1)? {
        suffix if suffix.is_empty() || suffix.starts_with('.') && suffix != "." => {
            replace_name(c, &[split_suffix(get_name(to_path_text(c.arg(0))?))[0], suffix].concat())
        }
        _ => fail(ErrorClass::Value, "a `suffix` must be empty, or a dot and at least one character"),
    }),
    ("is_relative_to", "self other /", |c| Ok(strip_base(c)?.is_some().into())),
    ("relative_to", "self other /", |c| match strip_base(c)? {
        Some(relative) => Ok(derive_path(c.arg(0), &relative)),
        None => fail(ErrorClass::Value, "the path is not inside the argument of `relative_to()`"),
    }),
];

pub(super) fn get_attribute(x: &Value, name: &str, fuel: &mut Fuel) -> Result<Option<Value>> {
    let Data::Path(path) = &x.data else { return Ok(None) };
    let path = &*path.text;
    fuel.charge_bytes(4 * path.len())?;
    let (root, file_name) = (get_root(path), get_name(path));
    let get_parent = |path: &str| derive_path(x, split_path(path)[0]);
    Ok(Some(match name {
        "name" => file_name.into(),
        "stem" => split_suffix(file_name)[0].into(),
        "suffix" => split_suffix(file_name)[1].into(),
        "suffixes" => {
            let suffixes =
                file_name.trim_start_matches('.').split('.').skip(1).filter(|_| !file_name.ends_with('.'));
            Value::try_list(suffixes.map(|suffix| format!(".{suffix}").into()))?
        }
        "root" | "anchor" => root.into(),
        "parts" => Value::try_tuple(
            [root].into_iter().filter(|it| !it.is_empty()).chain(iter_segments(path)).map(Value::from),
        )?,
        "parent" => get_parent(path),
        "parents" => {
            let mut ancestor = x.clone();
            let ancestors = Seq::try_new(iter_segments(path).map(|_| {
                fuel.charge_bytes(4 * path.len())?;
                ancestor = get_parent(to_path_text(&ancestor)?);
                Ok(ancestor.clone())
            }))?;
            Value::from(Data::Tuple(ancestors)).with_subtype(Subtype::PathParents)
        }
        _ => return Ok(None),
    }))
}

/// `a / b`, where at least one is a path. Returns `None` if the other is neither a path nor a string.
pub(super) fn divide(a: &Value, b: &Value) -> Option<Value> {
    let joined = join_paths([a, b]).ok()?;
    Some(derive_path(if let Data::Path(_) = a.data { a } else { b }, &joined))
}

fn new_path(text: &str, is_pure: bool) -> Value {
    Data::Path(Arc::new(Path { text: format_path(get_root(text), iter_segments(text)).into(), is_pure }))
        .into()
}

/// A path of the same class as `original`.
fn derive_path(original: &Value, text: &str) -> Value {
    new_path(text, matches!(&original.data, Data::Path(path) if path.is_pure))
}

fn to_path_text(x: &Value) -> Result<&str> {
    match (&x.data, x.as_text()) {
        (Data::Path(path), _) => Ok(&path.text),
        (_, Some(text)) => Ok(text),
        (Data::Bytes(_), _) => unsupported("bytes as a path"),
        _ => fail(ErrorClass::Type, format!("a path must be a string or a `Path`, not `{}`", x.type_name())),
    }
}

fn join_paths<'a>(paths: impl IntoIterator<Item = &'a Value>) -> Result<String> {
    let mut joined = String::new();
    for path in paths {
        let path = to_path_text(path)?;
        if path.starts_with('/') {
            joined.clear();
        } else if !joined.is_empty() && !joined.ends_with('/') {
            joined.push('/');
        }
        joined.push_str(path);
    }
    Ok(joined)
}

/// `os.path.split`.
fn split_path(path: &str) -> [&str; 2] {
    let (directory, name) = path.split_at(path.rfind('/').map_or(0, |index| index + 1));
    [Some(directory.trim_end_matches('/')).filter(|it| !it.is_empty()).unwrap_or(directory), name]
}

/// The stem and the suffix of a file name, as `pathlib` defines them.
fn split_suffix(name: &str) -> [&str; 2] {
    name.split_at(name.rfind('.').filter(|index| (1..name.len() - 1).contains(index)).unwrap_or(name.len()))
        .into()
}

fn get_name(path: &str) -> &str {
    iter_segments(path).next_back().unwrap_or_default()
}

/// POSIX distinguishes exactly two leading slashes from one.
fn get_root(path: &str) -> &'static str {
    match path.len() - path.trim_start_matches('/').len() {
        0 => "",
        2 => "//",
        _ => "/",
    }
}

fn iter_segments(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|segment| !matches!(*segment, "" | "."))
}

/// The segments of `path`, where each `..` has removed the segment before it.
fn resolve_segments(path: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in iter_segments(path) {
        if segment != ".." || segments.pop_if(|last| *last != "..").is_none() && !path.starts_with('/') {
            segments.push(segment);
        }
    }
    segments
}

fn format_path<'a>(root: &str, segments: impl IntoIterator<Item = &'a str>) -> String {
    let path = root.to_owned() + &segments.into_iter().collect::<Vec<_>>().join("/");
    if path.is_empty() { ".".into() } else { path }
}

fn replace_name(call: &Call<'_>, name: &str) -> Result {
    let path = to_path_text(call.arg(0))?;
    if get_name(path).is_empty() || matches!(name, "" | ".") || name.contains('/') {
        return fail(
            ErrorClass::Value,
            format!("`{}()` needs a path that has a name, and a name without `/`", call.name),
        );
    }
    Ok(derive_path(call.arg(0), &[path.strip_suffix(get_name(path)).unwrap_or(path), name].concat()))
}

/// The receiver relative to the argument, if it starts with it.
fn strip_base(call: &Call<'_>) -> Result<Option<String>> {
    let (path, base) = (to_path_text(call.arg(0))?, to_path_text(call.arg(1))?);
    let mut segments = iter_segments(path);
    let is_inside =
        get_root(path) == get_root(base) && iter_segments(base).all(|it| segments.next() == Some(it));
    Ok(is_inside.then(|| format_path("", segments)))
}

fn make_relative(call: &mut Call<'_>) -> Result {
    let (path, start) = (to_path_text(call.arg(0))?, to_path_text(call.arg(1))?);
    if path.is_empty() {
        return fail(ErrorClass::Value, "`os.path.relpath()` was given an empty path");
    }
    let [target, origin] = [path, start].map(resolve_segments);
    if path.starts_with('/') != start.starts_with('/') || target.contains(&"..") || origin.contains(&"..") {
        return unsupported("an `os.path.relpath()` that depends on the working directory");
    }
    let common_count = target.iter().zip(&origin).take_while(|(a, b)| a == b).count();
    let ascent = std::iter::repeat_n("..", origin.len() - common_count);
    Ok(format_path("", ascent.chain(target.into_iter().skip(common_count))).into())
}
