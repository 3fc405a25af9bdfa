//! Resolves a call's callee: a tool, a built-in, a module's function or a method.

use super::lower::{Lower, Typed, build_error_placeholder};
use super::module::{describe_unknown_member, find_module_member, get_replacement_hint, is_function};
use super::special::SPECIAL;
use super::synthesis::SyntaxBuilder;
use crate::Diagnostic;
use crate::diagnostic::format_names;
use crate::ops::{Function, Method, Mutator};
use crate::program::Span;
use crate::syntax::ast::{self, Call};

/// Whether a call of this bare name is never a tool's.
pub fn is_builtin(name: &str) -> bool {
    SPECIAL.contains(&name) || Function::from_name(name).is_some()
}

impl Lower {
    /// With `is_iterated`, the result is iterated over once, in place.
    pub fn lower_call(&mut self, call: &Call, span: Span, is_iterated: bool) -> Typed {
        let is_function_value = match &call.callee.kind {
            ast::Kind::Name(text) => self.find_variable(text).is_some_and(|name| {
                self.functions.is_assigned(name) || (self.functions.has_escaped() && !self.is_callee(text))
            }),
            ast::Kind::Attribute(..) => false,
            _ => true,
        };
        if is_function_value {
            self.lower_value_call(call, span)
        } else {
            self.lower_named_call(call, span, is_iterated)
        }
    }

    /// Whether `path` names a built-in, a tool, or a method of a type.
    pub fn is_callee(&self, path: &str) -> bool {
        let is_type_method = matches!(path.split_once('.'), Some(("str" | "list" | "dict" | "set", method)) if is_method(method));
        is_type_method
            || SPECIAL.contains(&path)
            || matches!(path, "print" | "map" | "filter")
            || self.catalog.find_callee(path).is_some()
            || self.meanings(path).any(|path| is_function(&path))
    }

    /// Whether a tool or one of the plan's functions has the name of `print`, `map` or `filter`.
    pub fn is_shadowed(&self, name: &str) -> bool {
        self.catalog.find_callee(name).is_some()
            || self.find_variable(name).is_some_and(|it| self.functions.is_assigned(it))
    }

    pub fn is_print(&self, call: &Call) -> bool {
        call.callee.name() == Some("print") && !self.is_shadowed("print")
    }

    /// Lowers a call of a tool, a built-in or a method.
    pub fn lower_named_call(&mut self, call: &Call, span: Span, is_iterated: bool) -> Typed {
        if !is_iterated && (self.returns_iterator(call) || self.is_stream(call)) {
            return self.lower_iterator_value(call, span);
        }
        if self.is_stream(call) {
            return self.lower_stream_list(call, span);
        }
        if self.is_print(call) {
            return self.lower_print(call, span);
        }
        let path = call.callee.to_dotted_name().unwrap_or_default();
        if SPECIAL.contains(&path.as_str()) {
            return self.lower_special_call(&path, call, span);
        }
        if path == "calls" && self.rule_inputs.is_some() {
            return self.lower_calls_input(call);
        }
        let hidden = !path.contains('.') && (is_builtin(&path) || self.imports.contains_key(&path));
        if let Some(tool) = self.catalog.find_callee(&path).filter(|_| !hidden).cloned() {
            if let Some((receiver, word)) = call.as_method()
                && let Some(variable) = receiver.name().filter(|name| self.find_variable(name).is_some())
                && is_method(&word.text)
            {
                let error = Diagnostic::new(
                    call.callee.span,
                    format!("`{path}` is both a tool and a method of `{variable}`"),
                );
                self.errors.push(error.help(format!("give the variable `{variable}` another name")));
            }
            return self.lower_tool_call(&tool, call, span, &[]);
        }
        if self.meanings(&path).any(|path| path == "time.sleep") {
            return self.lower_sleep(call, span);
        }
        if self.is_exit_function(&call.callee) {
            return self.lower_exit_call(call.args.first(), span);
        }
        let function_name = self.resolve_function(&call.callee).unwrap_or_default();
        if let Some(lowered) = self.lower_library_call(&function_name, call, span) {
            return lowered;
        }
        if let Some(function) = Function::from_name(&function_name) {
            return self.lower_function_call(function, call, span);
        }
        let head = path.split('.').next().unwrap_or_default();
        let is_value = self.find_variable(head).is_some();
        match call.as_method() {
            // `str.lower(x)` is `x.lower()`.
            Some((receiver, word))
                if !is_value && matches!(receiver.name(), Some("str" | "list" | "dict" | "set")) =>
            {
                if call.args.first().is_some_and(ast::Expr::is_star) {
                    return self.lower_spread_method_call(word, call, span);
                }
                if let Some((first, args)) = call.args.split_first() {
                    let rest = Call { args: args.to_vec(), ..call.clone() };
                    return self.lower_method_call(first, word, &rest, span);
                }
                self.errors.push(Diagnostic::new(span, format!("`{path}` needs an argument")));
            }
            Some((receiver, word)) if path.is_empty() || is_value || self.is_instance_attribute(&path) => {
                return self.lower_method_call(receiver, word, call, span);
            }
            Some((receiver, word))
                if is_method(&word.text) && !self.is_module(head) && !self.is_server(head) =>
            {
                return self.lower_method_call(receiver, word, call, span);
            }
            _ if self.suppressed_names.contains(head) => {}
            _ => self.errors.push(self.describe_unknown_callee(&path, call.callee.span)),
        }
        self.check_arguments(call)
    }

    /// Lowers `set.union(*sets)`, whose receiver is the first of the unpacked arguments.
    fn lower_spread_method_call(&mut self, method: &ast::Identifier, call: &Call, span: Span) -> Typed {
        let (syntax, local_count, mut out) = (SyntaxBuilder(span), self.locals.len(), Vec::new());
        let all = self.lower_display(ast::Collection::List, &call.args, span);
        let all = self.bind_hidden_local(all, span, &mut out);
        let none = syntax.build(ast::Kind::Literal(Default::default()));
        let rest =
            syntax.build(ast::Kind::Slice([all.clone(), syntax.build_literal(1), none.clone(), none].into()));
        let call = Call { args: vec![syntax.build(ast::Kind::Star(rest.into()))], ..call.clone() };
        let receiver = syntax.build_index(all, syntax.build_literal(0));
        let (value, shape) = self.lower_method_call(&receiver, method, &call, span);
        self.locals.truncate(local_count);
        (self.build_block(out, value), shape)
    }

    /// Reports the errors in the arguments of a call that is itself invalid.
    pub fn check_arguments(&mut self, call: &Call) -> Typed {
        for argument in call.arguments() {
            match &argument.kind {
                ast::Kind::Lambda(..) => {}
                ast::Kind::Star(many) => drop(self.lower_consumed(many)),
                _ => drop(self.lower_consumed(argument)),
            }
        }
        build_error_placeholder()
    }

    fn is_server(&self, name: &str) -> bool {
        self.catalog.tools().iter().any(|tool| crate::syntax::to_identifier(&tool.spec.server) == name)
    }

    fn describe_unknown_callee(&self, path: &str, span: Span) -> Diagnostic {
        let (head, _) = path.split_once('.').unwrap_or_default();
        if self.is_module(head) && !self.is_server(head) {
            describe_unknown_member(path, span)
        } else if let Some(help) = get_replacement_hint(path) {
            Diagnostic::new(span, format!("plans have no `{path}`")).help(help)
        } else {
            self.describe_unknown_tool(path, span)
        }
    }

    pub fn describe_unknown_tool(&self, path: &str, span: Span) -> Diagnostic {
        let bare = path.rsplit('.').next().unwrap_or(path);
        let names = || self.catalog.iter_callees().map(|tool| tool.name.as_str());
        let namesakes: Vec<_> = names().filter(|name| name.rsplit('.').next() == Some(bare)).collect();
        if namesakes.len() > 1 && bare == path {
            let error = Diagnostic::new(span, format!("more than one server has a tool `{path}`"));
            return error.help(format!("write one of {}", format_names(&namesakes)));
        }
        let error = Diagnostic::new(span, format!("unknown tool `{path}`"));
        if self.catalog.find_callee(path).is_some() {
            return Diagnostic::new(span, format!("`{path}` is a saved plan, which can only be called"));
        }
        if let Some(namesake) = namesakes.first() {
            return error.help(format!("did you mean `{namesake}`?"));
        }
        let alike = |name: &&str| name.len().abs_diff(bare.len()) < 2;
        let builtins = Function::list_names().chain(SPECIAL).filter(alike).map(|name| -> &str { name });
        let mut error = error.suggest(bare, names().chain(builtins), None);
        let help = error.help.take().unwrap_or_else(|| match names().collect::<Vec<_>>().as_slice() {
            [] => "no tools are available".to_owned(),
            all => format!("the tools are {}", format_names(all)),
        });
        error.help(match find_module_member(path) {
            Some(full_name) => format!("for Python's function, write `{full_name}`; otherwise, {help}"),
            None => help,
        })
    }
}

pub fn is_method(name: &str) -> bool {
    Method::from_name(name).is_some() || Mutator::from_name(name).is_some()
}
