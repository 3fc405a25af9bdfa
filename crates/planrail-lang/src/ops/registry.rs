//! Looks up functions, methods, constants and types by name.
//!
//! A name that starts with `$` is not valid in a plan. The checker emits it while lowering another call.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::call::{Builtin, Table, bind_and_call, bind_arguments};
use super::time::calendar;
use super::{
    builtins, bytes, collections, csv, decimal, html, index, io, itertools, json, math, path, re, statistics,
    strings, subtypes, text, time, url,
};
use crate::error::EXCEPTIONS;
use crate::value::{Result, Subtype, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

const FUNCTIONS: &[Table] = &[
    builtins::FUNCTIONS,
    bytes::FUNCTIONS,
    calendar::FUNCTIONS,
    csv::FUNCTIONS,
    decimal::FUNCTIONS,
    html::FUNCTIONS,
    io::FUNCTIONS,
    itertools::FUNCTIONS,
    json::FUNCTIONS,
    math::FUNCTIONS,
    path::FUNCTIONS,
    re::FUNCTIONS,
    statistics::FUNCTIONS,
    subtypes::FUNCTIONS,
    text::FUNCTIONS,
    time::FUNCTIONS,
    url::FUNCTIONS,
];

const ITERATORS: &[&str] = &["iterator", "zip", "enumerate", "reversed", "csv.DictReader"];

/// The methods of each type.
const METHODS: &[(&[&str], Table)] = &[
    (&["str"], strings::METHODS),
    (&["str"], bytes::STR),
    (&["list", "tuple", "range", "collections.deque"], collections::SEQUENCE),
    (&["list"], collections::LIST),
    (&["dict"], collections::DICT),
    (&["set", "frozenset"], collections::SET),
    (&["set"], collections::MUTABLE_SET),
    (&["dict_keys", "dict_items", "set", "frozenset"], collections::SET_LIKE),
    (&["collections.Counter"], subtypes::COUNTER),
    (&["collections.OrderedDict"], subtypes::ORDERED_DICT),
    (&["collections.deque"], subtypes::DEQUE),
    (&["namedtuple"], subtypes::NAMED_TUPLE),
    (&["namedtuple"], url::METHODS),
    (&["float"], builtins::FLOAT),
    (&["int", "bool"], builtins::INT),
    (&["decimal.Decimal"], decimal::METHODS),
    (&["bytes"], bytes::METHODS),
    (&["hashlib.HASH"], bytes::HASH),
    (&["datetime.date", "datetime.datetime"], time::SHARED),
    (&["datetime.date", "datetime.time", "datetime.datetime"], time::FORMATTING),
    (&["datetime.date"], time::DATE),
    (&["datetime.time"], time::TIME),
    (&["datetime.datetime"], time::DATETIME),
    (&["datetime.timedelta"], time::TIMEDELTA),
    (&["re.Pattern"], re::PATTERN),
    (&["re.Match"], re::MATCH),
    (&["pathlib.PosixPath", "pathlib.PurePosixPath"], path::METHODS),
    (&["io.StringIO"], io::METHODS),
    (ITERATORS, itertools::METHODS),
];

const MUTATORS: &[(&[&str], Table)] = &[
    (&["list"], collections::LIST_MUTATORS),
    (&["dict"], collections::DICT_MUTATORS),
    (&["set"], collections::SET_MUTATORS),
    (&["collections.Counter"], subtypes::COUNTER_MUTATORS),
    (&["collections.OrderedDict"], subtypes::ORDERED_DICT_MUTATORS),
    (&["collections.deque"], subtypes::DEQUE_MUTATORS),
    (&["io.StringIO"], io::MUTATORS),
    (ITERATORS, itertools::MUTATORS),
    (&[ANY_TYPE], SUBSCRIPT_MUTATORS),
];

const ANY_TYPE: &str = "object";

const SUBSCRIPT_MUTATORS: Table = &[
    // The side effect of reading `self[key]`: a `defaultdict` inserts its default.
    ("__missing__", "self key /", |c| match (&c.arg(0).data, c.arg(0).subtype()) {
        (Data::Dict(dict), Some(Subtype::DefaultDict { .. }))
            if dict.get(c.arg(1))?.is_none()
                && let Some(default) = index::get_default(c.arg(0)) =>
        {
            index::set_item(c.arg(0), c.arg(1), &default, c.fuel)
        }
        _ => Ok(c.arg(0).clone()),
    }),
    // `self[start:stop] = items`.
    ("$replace_slice", "self start stop items /", index::replace_slice),
    // `del self[key]`.
    ("__delitem__", "self key /", |c| {
        let (container, key) = (c.arg(0), c.arg(1));
        match &container.data {
            Data::List(items) => {
                let index = index::resolve_index(container, key, items.len())?;
                Ok(Data::List(collections::remove_item(items, index, c.fuel)?).into())
            }
            Data::Dict(dict) => match dict.keys().position(key)? {
                Some(index) => collections::remove_entry(dict, index, c.fuel),
                None if container.is_counter() => Ok(container.to_copy()),
                None => index::fail_missing_key(key),
            },
            _ => fail(ErrorClass::Type, format!("cannot delete an item of `{}`", container.type_name())),
        }
    }),
];

pub const TYPES: &[&str] = &[
    "bool",
    "int",
    "float",
    "str",
    "bytes",
    "list",
    "tuple",
    "dict",
    "set",
    "frozenset",
    "range",
    "collections.Counter",
    "collections.OrderedDict",
    "collections.defaultdict",
    "collections.deque",
    "datetime.date",
    "datetime.datetime",
    "datetime.time",
    "datetime.timedelta",
    "datetime.timezone",
    "decimal.Decimal",
    "pathlib.Path",
    "pathlib.PurePath",
    "pathlib.PurePosixPath",
    "re.Match",
    "re.Pattern",
    "zoneinfo.ZoneInfo",
];

#[derive(Clone, Copy)]
pub struct Function(&'static Builtin);

/// A method's name. The receiver's type selects the implementation at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodName<const IS_MUTATOR: bool>(&'static str);

pub type Method = MethodName<false>;

/// A method that mutates its receiver. One that also returns a value, such as `pop`, has a `Method` of the same
/// name, which computes that value.
pub type Mutator = MethodName<true>;

/// A module's constant or a type, by its full name.
pub fn get_constant(full_name: &str) -> Option<Value> {
    if let Some(name) =
        TYPES.iter().chain(EXCEPTIONS.iter().map(|(name, _)| name)).find(|name| **name == full_name)
    {
        return Some(Data::Type(name).into());
    }
    Some(match full_name.split_once('.')? {
        ("math", "pi") => std::f64::consts::PI.into(),
        ("math", "tau") => std::f64::consts::TAU.into(),
        ("math", "e") => std::f64::consts::E.into(),
        ("math", "inf") => f64::INFINITY.into(),
        ("math", "nan") => f64::NAN.into(),
        ("csv", "QUOTE_MINIMAL") => csv::QUOTE_MINIMAL.into(),
        ("csv", "QUOTE_ALL") => csv::QUOTE_ALL.into(),
        ("csv", "QUOTE_NONNUMERIC") => csv::QUOTE_NONNUMERIC.into(),
        ("csv", "QUOTE_NONE") => csv::QUOTE_NONE.into(),
        ("os", "sep" | "path.sep") => "/".into(),
        ("os", "linesep") => "\n".into(),
        ("sys", "maxsize") => i128::from(i64::MAX).into(),
        ("re", name) => i128::from(re::get_flag(name)?).into(),
        ("datetime", name) => time::get_constant(name)?,
        ("calendar", name) => calendar::get_constant(name)?,
        ("decimal", name) => decimal::ROUNDING_MODES.iter().find(|(mode, _)| *mode == name)?.0.into(),
        ("string", name) => text::CHARACTER_SETS.iter().find(|(set, _)| *set == name)?.1.into(),
        _ => return None,
    })
}

/// Whether the result of the function or method `name` can contain a mutable part of an argument. This covers the
/// modules and their types; the checker has exact rules for the built-in functions and the methods of `list` and `dict`.
pub fn shares_items(name: &str) -> bool {
    [
        "collections.",
        "itertools.",
        "heapq.",
        "statistics.median",
        "operator.",
        "$named_tuple",
        "$iterator",
        "$take",
    ]
    .iter()
    .any(|prefix| name.starts_with(prefix))
        || matches!(
            name,
            "copy.copy"
                | "csv.DictReader"
                | "most_common"
                | "popleft"
                | "popitem"
                | "_asdict"
                | "_replace"
                | "__next__"
        )
}

impl Function {
    pub fn from_name(name: &str) -> Option<Self> {
        FUNCTIONS.iter().copied().flatten().find(|builtin| builtin.0 == name).map(Self)
    }

    pub fn list_names() -> impl Iterator<Item = &'static str> {
        FUNCTIONS.iter().copied().flatten().map(|builtin| builtin.0)
    }

    pub fn name(self) -> &'static str {
        self.0.0
    }

    /// Whether its first parameter is the plan's clock, which the checker passes.
    pub(crate) fn takes_clock(self) -> bool {
        self.0.1.starts_with("now ")
    }

    /// See [`check_call`].
    pub(crate) fn check_call(
        self,
        args: &[Option<Value>],
        keywords: &[Arc<str>],
        fuel: &mut Fuel,
    ) -> Result<()> {
        // A built-in function has CPython's full signature, so a mismatch is the `TypeError` that it raises at run time.
        let is_complete = !self.name().contains('.') && self.name() != "pow";
        check_call(self.0, args, keywords, fuel).or_else(|error| {
            if is_complete && error.class() == ErrorClass::Type { Ok(()) } else { Err(error) }
        })
    }

    pub(super) fn call(self, args: &[Value], keywords: &[Arc<str>], fuel: &mut Fuel) -> Result {
        bind_and_call(self.0, args, keywords, fuel)
    }

    pub(super) fn call_by_name(name: &str, args: &[Value], fuel: &mut Fuel) -> Result {
        Self::from_name(name).map_or_else(|| unsupported(name), |function| function.call(args, &[], fuel))
    }
}

impl<const IS_MUTATOR: bool> MethodName<IS_MUTATOR> {
    const TABLES: &'static [(&'static [&'static str], Table)] = if IS_MUTATOR { MUTATORS } else { METHODS };

    pub fn from_name(name: &str) -> Option<Self> {
        Self::iter_builtins().find(|builtin| builtin.0 == name).map(|builtin| Self(builtin.0))
    }

    pub fn list_names() -> impl Iterator<Item = &'static str> {
        Self::iter_builtins().map(|builtin| builtin.0).collect::<BTreeSet<_>>().into_iter()
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    /// Whether its parameter after the receiver is the plan's clock, which the checker passes.
    pub(crate) fn takes_clock(self) -> bool {
        self.iter_overloads().any(|builtin| builtin.1.starts_with("self now "))
    }

    /// Fails unless [`check_call`] accepts the call for some type of receiver.
    pub(crate) fn check_call(
        self,
        args: &[Option<Value>],
        keywords: &[Arc<str>],
        fuel: &mut Fuel,
    ) -> Result<()> {
        // These types have CPython's full signatures, so a mismatch is the `TypeError` that it raises at run time.
        if self.0 != "encode" && ["str", "list", "dict"].iter().any(|it| self.find_for_type(it).is_some()) {
            return Ok(());
        }
        let mut check_overload = |method| check_call(method, args, keywords, fuel);
        match args.first() {
            Some(Some(receiver)) => self.resolve(receiver).map_or(Ok(()), check_overload),
            _ => self
                .iter_overloads()
                .map(&mut check_overload)
                .reduce(|first, next| next.or(first))
                .unwrap_or(Ok(())),
        }
    }

    fn iter_builtins() -> impl Iterator<Item = &'static Builtin> {
        Self::TABLES.iter().flat_map(|(_, table)| *table)
    }

    fn iter_overloads(self) -> impl Iterator<Item = &'static Builtin> {
        Self::iter_builtins().filter(move |builtin| builtin.0 == self.0)
    }

    /// Looks for the method in the receiver's class, and then in its base classes.
    fn resolve(self, receiver: &Value) -> Option<&'static Builtin> {
        let type_names = [receiver.type_name(), receiver.base_type_name(), ANY_TYPE];
        type_names.into_iter().find_map(|type_name| self.find_for_type(type_name))
    }

    fn find_for_type(self, type_name: &str) -> Option<&'static Builtin> {
        let own = Self::TABLES.iter().filter(|(types, _)| types.contains(&type_name));
        own.flat_map(|(_, table)| *table).find(|builtin| builtin.0 == self.0)
    }
}

impl Method {
    /// A parsed result has the methods of its own type, and then those of its text.
    pub(super) fn call(
        self,
        receiver: &Value,
        args: &[Value],
        keywords: &[Arc<str>],
        fuel: &mut Fuel,
    ) -> Result {
        let of_text = || receiver.source_text().and_then(|_| self.find_for_type("str"));
        let of_document = receiver.document_text().and_then(|_| of_text());
        match of_document.or_else(|| self.resolve(receiver)).or_else(of_text) {
            Some(method) => bind_and_call(method, args, keywords, fuel),
            None => fail_no_method(receiver, self.0),
        }
    }
}

impl Mutator {
    pub(super) fn call(
        self,
        receiver: &Value,
        args: &[Value],
        keywords: &[Arc<str>],
        fuel: &mut Fuel,
    ) -> Result {
        match self.resolve(receiver) {
            Some(mutator) => Ok(bind_and_call(mutator, args, keywords, fuel)?.with_subtype_of(receiver)),
            None => fail_no_method(receiver, self.0),
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A built-in reads every argument deeply, except those listed here, whose items it only counts or moves.
pub(super) fn reads_deeply(name: &str, keywords: &[Arc<str>], position: usize, args: &[Value]) -> bool {
    let data = |position: usize| args.get(position).map(|arg| &arg.data);
    let positional = args.len().saturating_sub(keywords.len());
    let keyword = position.checked_sub(positional).and_then(|index| keywords.get(index)).map(|name| &**name);
    let has_key_list = || {
        let index = keywords.iter().position(|name| &**name == "key");
        index.is_some_and(|index| matches!(data(positional + index), Some(Data::List(_))))
    };
    match name {
        "len" | "bool" | "list" | "tuple" | "zip" | "enumerate" | "reversed" | "type" => false,
        "keys" | "values" | "items" | "copy" | "extend" | "insert" | "reverse" | "clear" | "append" => false,
        "collections.deque" | "appendleft" | "extendleft" | "popleft" | "rotate" | "popitem" => false,
        "itertools.chain" | "itertools.islice" | "itertools.batched" | "itertools.zip_longest" => false,
        "copy.copy" | "$named_tuple" | "$iterator" | "__next__" | "$take" | "$replace_slice" => false,
        "getvalue" | "read" | "readline" | "readlines" | "seek" | "close" => false,
        "isinstance" | "get" | "setdefault" | "pop" | "add" | "discard" | "move_to_end" => position > 0,
        "startswith" | "endswith" | "find" | "rfind" | "write" | "__missing__" | "__delitem__" => {
            position > 0
        }
        "sorted" | "sort" | "min" | "max" => keyword == Some("key") || (keyword.is_none() && !has_key_list()),
        // Reading a whole counter for each update would be quadratic, so its counts are only awaited. Once they
        // are resolved it has no cells, so the labels that the result inherits do not depend on timing.
        "update" | "subtract" if args.first().is_some_and(Value::is_counter) => {
            position > 0 || args.first().is_some_and(Value::has_cells)
        }
        "dict" | "update" => {
            keyword.is_none() && !matches!(data(position), Some(Data::Dict(_) | Data::Set(_)))
        }
        _ => true,
    }
}

/// Finds the errors of a call that are visible before the plan runs. `args` has the arguments that are constants.
///
/// It fails if the arguments do not match the signature, or if the constants alone make the call unsupported or its
/// regular expression invalid. For the second test, an unknown subject, such as the text to search, gets a sample value.
fn check_call(
    builtin: &Builtin,
    args: &[Option<Value>],
    keywords: &[Arc<str>],
    fuel: &mut Fuel,
) -> Result<()> {
    let sample = match builtin.0 {
        "strftime" => time::get_constant("datetime.max").unwrap_or_default(),
        "decode" => Vec::new().into(),
        _ => Value::from(""),
    };
    let is_known = |index: usize| args.get(index).is_some_and(Option::is_some);
    let values: Vec<_> = args.iter().map(|arg| arg.clone().unwrap_or_else(|| sample.clone())).collect();
    let mut call = bind_arguments(builtin, &values, keywords, fuel)?;
    let subject_index = match builtin.0 {
        "re.sub" | "re.subn" => 2,
        "re.search" | "re.match" | "re.fullmatch" | "re.findall" | "re.finditer" | "re.split"
        | "$re.find_matches" => 1,
        "strftime"
        | "encode"
        | "decode"
        | "datetime.datetime.strptime"
        | "json.dumps"
        | "io.StringIO"
        | "csv.reader"
        | "csv.DictReader"
        | "bytes" => 0,
        _ => usize::MAX,
    };
    // The run's start is a constant too, but a plan may be checked without one.
    if builtin.1.split(' ').any(|parameter| parameter == "now") {
        return Ok(());
    }
    let is_positional = subject_index < args.len() - keywords.len();
    if !(0..args.len()).all(|index| is_known(index) || is_positional && index == subject_index) {
        return Ok(());
    }
    match builtin.2(&mut call) {
        Err(error) if matches!(error.class(), ErrorClass::Unsupported | ErrorClass::Pattern) => Err(error),
        _ => Ok(()),
    }
}

/// Fails as unsupported if Python may have the method, because only some methods of the type are implemented.
fn fail_no_method(receiver: &Value, name: &str) -> Result {
    let type_name = receiver.type_name();
    match (&receiver.data, name) {
        (Data::Type(_) | Data::Zone(_) | Data::Bytes(_) | Data::StringIo(_), _)
        | (Data::Path(_), "match" | "replace")
        | (Data::Time(..), "utcoffset" | "tzname")
        | (Data::Float(_), "hex") => unsupported(&format!("`{name}()` of `{type_name}`")),
        _ if matches!(
            (type_name, name),
            ("collections.deque", "insert") | ("hashlib.HASH", "update" | "copy")
        ) =>
        {
            unsupported(&format!("`{name}()` of `{type_name}`"))
        }
        _ => fail(ErrorClass::Attribute, format!("`{type_name}` has no method `{name}`")),
    }
}
