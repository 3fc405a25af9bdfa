//! Resolves imports, the dotted names of modules' members, and exception classes.

use super::assign::find_root_variable;
use super::library::LOWERED_MEMBERS;
use super::lower::{Lower, Typed};
use super::{Shape, prelude};
use crate::error::EXCEPTIONS;
use crate::ops::{Function, TYPES, get_constant};
use crate::program::{Expr, Span};
use crate::syntax::ast::{self, Collection, Identifier, Kind};
use crate::{Diagnostic, ErrorClass, Value};

/// The modules that a plan can use, with or without an import.
const MODULES: &[&str] = &[
    "ast",
    "base64",
    "binascii",
    "bisect",
    "calendar",
    "collections",
    "copy",
    "csv",
    "datetime",
    "decimal",
    "fnmatch",
    "functools",
    "hashlib",
    "heapq",
    "html",
    "io",
    "itertools",
    "json",
    "math",
    "operator",
    "os",
    "os.path",
    "pathlib",
    "re",
    "shlex",
    "statistics",
    "string",
    "sys",
    "textwrap",
    "time",
    "unicodedata",
    "urllib",
    "urllib.parse",
    "zoneinfo",
];

/// Modules that only annotations use. Importing from them has no effect.
const ANNOTATION_MODULES: &[&str] = &["__future__", "typing", "collections.abc"];

impl Lower {
    pub fn import(&mut self, path: &Identifier, alias: &str) {
        let text = path.text.as_str();
        let parent = text.rsplit_once('.').map_or(text, |(parent, _)| parent);
        if ANNOTATION_MODULES.contains(&parent) {
            return;
        }
        if MODULES.contains(&text) || is_function(text) || get_constant(text).is_some() {
            self.imports.insert(alias.to_owned(), text.to_owned());
            return;
        }
        self.suppressed_names.insert(alias.split('.').next().unwrap_or(alias).to_owned());
        let package = text.split('.').next().unwrap_or(text);
        self.errors.push(match MODULES.contains(&package) {
            true => describe_unknown_member(text, path.span),
            false => {
                Diagnostic::new(path.span, format!("plans cannot import `{package}`")).help(match package {
                    "asyncio" | "concurrent" | "threading" => {
                        "calls that do not depend on each other already run together".into()
                    }
                    "random" | "secrets" | "uuid" => {
                        "a plan is deterministic; derive the value from data, or call a tool".into()
                    }
                    "logging" | "pprint" | "traceback" => "write `print(...)`".into(),
                    "dataclasses" | "enum" => "keep data in dicts".into(),
                    "dateutil" | "pytz" => "use `datetime`, `calendar` and `zoneinfo`".into(),
                    _ => format!("tools need no import; the modules are {}", MODULES.join(", ")),
                })
            }
        });
    }

    /// The module that `expr` names, unless a variable hides it.
    pub fn resolve_module(&self, expr: &ast::Expr) -> Option<String> {
        let path = expr
            .to_dotted_name()
            .filter(|_| find_root_variable(expr).and_then(|it| self.find_variable(it)).is_none())?;
        // Without an import, `datetime` is the class.
        let is_class =
            self.imports.get(&path).map_or(path == "datetime", |name| !MODULES.contains(&name.as_str()));
        self.meanings(&path).next().filter(|name| !is_class && MODULES.contains(&name.as_str()))
    }

    pub fn constant(&self, path: &str) -> Option<Value> {
        self.meanings(path).find_map(|path| get_constant(&path))
    }

    /// Lowers `module.name`, unless a variable hides the module.
    pub fn module_constant(&mut self, expr: &ast::Expr) -> Option<Typed> {
        let path = expr.to_dotted_name()?;
        let path = self.expand_class_alias(&path).unwrap_or(path);
        let head = path.split('.').next().filter(|head| self.find_variable(head).is_none())?;
        match self.constant(&path) {
            Some(value) => Some((Expr::Literal(value), Shape::Unknown)),
            None if self.meanings(&path).any(|path| is_function(&path))
                || self.catalog.find(&path).is_some() =>
            {
                let error = Diagnostic::new(expr.span, format!("`{path}` is not a value"));
                Some(self.report_error(error.help(format!("call it: `{path}(...)`"))))
            }
            None if self.is_instance_attribute(&path) => None,
            None => {
                self.is_module(head).then(|| self.report_error(describe_unknown_member(&path, expr.span)))
            }
        }
    }

    /// Whether `path` is an attribute of a constant that is not a type, as `datetime.min.time` is.
    pub fn is_instance_attribute(&self, path: &str) -> bool {
        path.rsplit_once('.')
            .and_then(|(base, _)| self.constant(base))
            .is_some_and(|it| it.type_name() != "type")
    }

    /// The full names that the dotted name `path` may refer to.
    pub fn meanings(&self, path: &str) -> impl Iterator<Item = String> + use<> {
        let expanded = self.expand_class_alias(path);
        let path = expanded.as_deref().unwrap_or(path);
        let (head, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
        let imported = self.imports.get(head).map(|full_name| format!("{full_name}{rest}"));
        let preloaded = find_preloaded_class(head).map(|full_name| format!("{full_name}{rest}"));
        imported.into_iter().chain([path.to_owned()]).chain(preloaded)
    }

    pub fn is_module(&self, name: &str) -> bool {
        MODULES.contains(&name) || self.imports.contains_key(name) || find_preloaded_class(name).is_some()
    }

    /// The classes that the exceptions in `named` catch. An empty list means all.
    pub fn resolve_error_classes(&mut self, named: &ast::Expr) -> Vec<ErrorClass> {
        if let Kind::Display(Collection::Tuple, all) = &named.kind {
            let each: Vec<_> = all.iter().map(|one| self.resolve_error_classes(one)).collect();
            return if each.iter().any(Vec::is_empty) { Vec::new() } else { each.concat() };
        }
        let path = named.to_dotted_name().unwrap_or_default();
        let name = get_last_segment(&path);
        let by_full_name = self.meanings(&path).find_map(|path| EXCEPTIONS.iter().find(|it| it.0 == path));
        let by_name = || {
            EXCEPTIONS.iter().find(|it| get_last_segment(it.0) == name && !name.eq_ignore_ascii_case("error"))
        };
        if let Some((_, classes)) = by_full_name.or_else(by_name) {
            return classes.to_vec();
        }
        let error = Diagnostic::new(named.span, "this is not an error that plans know");
        let mut error = error.suggest(name, EXCEPTIONS.iter().map(|(name, _)| *name), None);
        error.help.get_or_insert_with(|| {
            "a failed call raises `ToolError`, and `Exception` stands for any error".into()
        });
        self.errors.push(error);
        Vec::new()
    }
}

pub fn describe_unknown_member(path: &str, span: Span) -> Diagnostic {
    let (module, member) = path.rsplit_once('.').unwrap_or_default();
    let error = Diagnostic::new(span, format!("plans have no `{path}`"));
    let help = match (module, member) {
        ("decimal", "getcontext" | "localcontext" | "setcontext") => {
            Some("the precision is 28 digits; round with `quantize`")
        }
        ("functools", "cmp_to_key") => Some("return a tuple from `key=`"),
        ("os" | "sys" | "urllib" | "urllib.request", _) => Some("a plan has no I/O of its own; call a tool"),
        _ => None,
    };
    if let Some(help) = help {
        return error.help(help);
    }
    let to_sibling = |name: &'static str| {
        let (owner, sibling) = name.rsplit_once('.').filter(|_| !name.starts_with('$'))?;
        (owner == module || get_last_segment(owner) == module).then_some(sibling)
    };
    let siblings = list_function_names().filter_map(to_sibling);
    error.suggest(member, siblings, Some(&format!("`{module}` has")))
}

/// The full name of a module's function or class `name`, which a plan has used without its module.
pub fn find_module_member(name: &str) -> Option<&'static str> {
    list_function_names().find(|full_name| {
        full_name.rsplit_once('.').is_some_and(|(module, member)| member == name && MODULES.contains(&module))
    })
}

fn list_function_names() -> impl Iterator<Item = &'static str> {
    let lowered = LOWERED_MEMBERS.iter().copied().chain(prelude::MEMBERS.iter().map(|(member, _)| *member));
    Function::list_names().chain(lowered)
}

/// What to write in place of a function of Python's that plans lack.
pub fn get_replacement_hint(name: &str) -> Option<&'static str> {
    Some(match name {
        "input" => "write `ask_user(question)`",
        "open" => "call a tool that reads or writes files",
        "eval" | "exec" => "write the code itself; `json.loads` and `ast.literal_eval` parse data",
        "getattr" => "write `x.get(name, default)`",
        "hasattr" => "write `name in x`",
        _ => return None,
    })
}

pub fn is_function(full_name: &str) -> bool {
    Function::from_name(full_name).is_some()
        || LOWERED_MEMBERS.contains(&full_name)
        || prelude::find_source(full_name).is_some()
}

/// The full name of a class that needs neither an import nor its module's name.
fn find_preloaded_class(name: &str) -> Option<&'static str> {
    TYPES.iter().copied().chain(["datetime.UTC"]).find(|full_name| {
        matches!(full_name.split_once('.'), Some(("collections" | "datetime" | "decimal" | "zoneinfo", own)) if own == name)
    })
}

fn get_last_segment(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}
