//! Finds suspect results: those whose structure a plan misinterprets.
//!
//! A [`Suspect`] travels in labels, so it reaches whatever depends on the result by data or by control. A plan
//! may test for the condition after it has used the result, so labels are never cleaned: the audit knows which
//! suspects are still open.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::ops::{BinOp, CmpOp, Op};
use crate::program::{CallSite, Callee, Expr, Operation, Span};
use crate::result::{Page, Structure, is_page_parameter, is_paging_field, is_record};
use crate::{Data, Label, Source, Suspect, Suspicion, Tool, Value};

/// See [`Value::identity`]. Each map that has one as a key also holds its value, so no address is reused.
type Identity = usize;

type Results = HashMap<Identity, (Value, Arc<CallSite>)>;

/// The part of the audit that outlives a plan, because the next plan can use the same results.
#[derive(Default)]
pub(super) struct Audit {
    /// Whether the row limit that a tool's description states is enforced, like a learned one.
    pub enforces_stated_limits: bool,
    /// The texts and records of unknown shape whose type the plan has not tested.
    untyped: Results,
    /// By row limit and tool index: the lists of that length, until the plan tests for it or requests a page.
    truncated: HashMap<(usize, usize), Results>,
    /// The records with learned or optional fields that differ from their shape. They are suspect once the plan reads such a field.
    mismatched_records: HashMap<Identity, MismatchedRecord>,
    /// For each dict with paging fields, the result that holds it.
    paging_records: HashMap<Identity, (Value, Identity)>,
    /// By tool and arguments other than the page: the rows fetched so far, and the partial results.
    listings: HashMap<String, (usize, Vec<Identity>)>,
    /// For each suspect, without its line, the results that are still open.
    open: BTreeMap<Suspect, HashMap<Identity, Value>>,
}

struct MismatchedRecord {
    record: Value,
    fields: Vec<String>,
    site: Arc<CallSite>,
}

/// The empty collections that one plan has produced and tested.
#[derive(Default)]
pub(super) struct EmptyChecks {
    /// For each comprehension's `if` over tool data: its label, or `None` once it has kept an item.
    filters: BTreeMap<Span, Option<Label>>,
    /// The label of the empty collections that the plan has tested.
    tested: Label,
}

impl Audit {
    pub fn is_open(&self, suspect: &Suspect) -> bool {
        // A suspect that a follow-up inherits has no entry.
        self.open.get(&suspect.without_line()).is_none_or(|results| !results.is_empty())
    }

    /// The planner has seen values with `label`, so it no longer relies on their tools' known shapes.
    pub fn record_inspection(&mut self, label: &Label) {
        self.mismatched_records.retain(|_, MismatchedRecord { site, .. }| {
            let is_source = |tool: &Arc<Tool>| {
                label.sources().iter().any(|it| *it.server == tool.spec.server && *it.tool == tool.spec.name)
            };
            !site.callee.tools().iter().any(is_source)
        });
        for suspect in label.suspects() {
            if matches!(suspect.suspicion, Suspicion::WrongType | Suspicion::WrongFields) {
                self.open.insert(suspect.without_line(), HashMap::new());
            }
        }
    }

    /// Returns the label that the `result` of a call gains.
    pub fn inspect_result(&mut self, site: &Arc<CallSite>, args: &Value, result: &Value) -> Label {
        let Callee::Tool(tool) = &site.callee else { return Label::NONE };
        let mut label = self.inspect_paging(tool, site, args, result);
        self.inspect_row_limit(tool, site, args, result);
        match tool.structure() {
            Some(structure) if !self.match_structure(structure, site, result) => {
                let is_type = !structure.matches_type(result);
                label.join(&self.add_suspect(
                    site,
                    if is_type { Suspicion::WrongType } else { Suspicion::WrongFields },
                    result,
                ));
            }
            structure
                if structure.is_none_or(Structure::is_union)
                    && matches!(result.data, Data::Str(_) | Data::Dict(_)) =>
            {
                self.untyped
                    .extend(result.identity().map(|identity| (identity, (result.clone(), site.clone()))));
            }
            _ => {}
        }
        label
    }

    /// Returns the label that the value of `operation` gains.
    pub fn inspect_operation(&mut self, operation: &Operation, args: &[Value]) -> Label {
        if self.untyped.is_empty()
            && self.truncated.is_empty()
            && self.open.is_empty()
            && self.mismatched_records.is_empty()
        {
            return Label::NONE;
        }
        let name = match &operation.op {
            Op::Function(function, _) => function.name(),
            Op::Method(method, _) => method.name(),
            Op::Mutator(change, _) => change.name(),
            _ => "",
        };
        let has_literal_key = matches!(operation.args.get(1), Some(Expr::Literal(_)));
        match (&operation.op, name, args) {
            (Op::Field(field), _, [record]) => {
                self.record_field_read(record, Some(field));
                return self.inspect_field(record, Some(field));
            }
            (Op::Index, _, [text, _]) if text.as_str().is_some() => {
                return self.inspect_rows(std::slice::from_ref(text));
            }
            (Op::Index, _, [record, key]) | (_, "get" | "pop", [record, key, ..]) => {
                self.record_field_read(record, key.as_str());
                if !has_literal_key {
                    self.record_mapping_use(record);
                }
                return self.inspect_field(record, key.as_str());
            }
            (Op::Compare(CmpOp::In | CmpOp::NotIn), _, [key, record]) => {
                self.record_field_read(record, key.as_str())
            }
            (Op::Compare(_), _, operands) => self.close_truncated(|(row_limit, _)| {
                operands.iter().any(|operand| operand.as_integer() == Some(row_limit as i128))
            }),
            (_, "keys" | "values" | "items", [record]) => {
                self.record_mapping_use(record);
                return self.inspect_field(record, None);
            }
            (_, "isinstance" | "type", [value, ..]) => self.record_type_test(value),
            (Op::Iterate | Op::Unpack { .. }, ..)
            | (_, "len" | "list" | "tuple" | "set" | "sorted" | "reversed" | "enumerate" | "zip", _)
            | (_, "min" | "max", [_]) => return self.inspect_rows(args),
            (_, "join" | "extend" | "$replace_slice", [_, items @ ..]) => return self.inspect_rows(items),
            (Op::InPlace(BinOp::Add), _, [list, items @ ..]) if matches!(list.data, Data::List(_)) => {
                return self.inspect_rows(items);
            }
            _ => {}
        }
        Label::NONE
    }

    /// Whether `result` matches `structure`. A learned or optional field that differs is only recorded.
    fn match_structure(&mut self, structure: &Structure, site: &Arc<CallSite>, result: &Value) -> bool {
        structure.matches_except(result, &mut |record, field| {
            let is_tolerated = structure.is_learned || !field.required;
            let Some(identity) = record.identity().filter(|_| is_tolerated) else { return false };
            let create =
                || MismatchedRecord { record: record.clone(), fields: Vec::new(), site: site.clone() };
            self.mismatched_records.entry(identity).or_insert_with(create).fields.push(field.name.clone());
            true
        })
    }

    /// The plan reads `field` of `record`, or all fields if it is `None`.
    fn inspect_field(&mut self, record: &Value, field: Option<&str>) -> Label {
        match record.identity().and_then(|identity| self.mismatched_records.get(&identity)) {
            Some(MismatchedRecord { record, fields, site })
                if field.is_none_or(|field| fields.iter().any(|name| name == field)) =>
            {
                let (record, site) = (record.clone(), site.clone());
                self.add_suspect(&site, Suspicion::WrongFields, &record)
            }
            _ => Label::NONE,
        }
    }

    fn inspect_paging(&mut self, tool: &Tool, site: &CallSite, args: &Value, result: &Value) -> Label {
        let Some(identity) = result.identity() else { return Label::NONE };
        let page = Page::inspect(result);
        let is_announced = result.notice().is_some_and(Page::is_announced_by);
        if page.records.is_empty() && !is_announced && self.listings.is_empty() {
            return Label::NONE;
        }
        let query =
            args.entries().filter(|(key, _)| !is_page_key(key)).map(|(key, arg)| (key.clone(), arg.clone()));
        let key = format!(
            "{} {}",
            tool.index,
            Value::dict(query).and_then(|it| it.to_sorted_json()).unwrap_or_default()
        );
        // A plan that requests pages until one is empty or short reads no paging field, and misses nothing.
        let (fetched_count, mut earlier_pages) = match self.listings.remove(&key) {
            Some(listing) if requests_later_page(args) => listing,
            _ => Default::default(),
        };
        let fetched_count = fetched_count + page.row_count;
        let field = page.get_continuation(fetched_count);
        if !is_announced && (field.is_none() || (page.row_count == 0 && !earlier_pages.is_empty())) {
            for earlier in earlier_pages {
                self.close_suspects(earlier, |suspicion| matches!(suspicion, Suspicion::Partial { .. }));
            }
            return Label::NONE;
        }
        earlier_pages.push(identity);
        self.listings.insert(key, (fetched_count, earlier_pages));
        for record in page.records {
            self.paging_records.extend(record.identity().map(|address| (address, (record, identity))));
        }
        // `listings` holds the identity after `open` has dropped the value.
        self.paging_records.entry(identity).or_insert_with(|| (result.clone(), identity));
        self.add_suspect(site, Suspicion::Partial { field }, result)
    }

    fn inspect_row_limit(&mut self, tool: &Tool, site: &Arc<CallSite>, args: &Value, result: &Value) {
        let stated_limit = tool.get_stated_row_limit().filter(|_| self.enforces_stated_limits);
        let Some(row_limit) = stated_limit.or_else(|| tool.structure()?.row_limit) else { return };
        if requests_later_page(args) {
            self.close_truncated(|(_, tool_index)| tool_index == tool.index);
        }
        // A result with paging fields says itself whether rows are left.
        if args.entries().any(|(_, arg)| arg.as_integer() == Some(row_limit as i128))
            || result.entries().any(|(key, _)| key.as_str().is_some_and(is_paging_field))
        {
            return;
        }
        for list in result.entries().map(|(_, field)| field).chain([result]) {
            if matches!(&list.data, Data::List(rows) if rows.len() == row_limit) {
                let entry = list.identity().map(|identity| (identity, (list.clone(), site.clone())));
                self.truncated.entry((row_limit, tool.index)).or_default().extend(entry);
            }
        }
    }

    fn close_truncated(&mut self, applies: impl Fn((usize, usize)) -> bool) {
        let closed: Vec<_> = self.truncated.extract_if(|key, _| applies(*key)).collect();
        for identity in closed.into_iter().flat_map(|(_, results)| results.into_keys()) {
            self.close_suspects(identity, |suspicion| matches!(suspicion, Suspicion::Partial { .. }));
        }
    }

    /// The plan counts, iterates or indexes `values` as it would a list of rows.
    fn inspect_rows(&mut self, values: &[Value]) -> Label {
        let mut label = Label::NONE;
        for value in values {
            let find_entry =
                |identity| self.truncated.values().chain([&self.untyped]).find_map(|it| it.get(&identity));
            let Some((_, site)) = value.identity().and_then(find_entry) else {
                continue;
            };
            let suspicion = match &value.data {
                Data::List(_) => Suspicion::Partial { field: None },
                Data::Str(text) if text.size() > 0 => Suspicion::TextAsRows,
                Data::Dict(_) if value.document_text().is_some() => Suspicion::TextAsRows,
                Data::Dict(_) if is_record(value) => Suspicion::RecordAsRows,
                _ => {
                    // `is_record` takes linear time, and `len` must not.
                    self.record_mapping_use(value);
                    continue;
                }
            };
            label.join(&self.add_suspect(&site.clone(), suspicion, value));
        }
        label
    }

    fn record_field_read(&mut self, record: &Value, field: Option<&str>) {
        if let Some(&(_, result)) = record.identity().and_then(|identity| self.paging_records.get(&identity))
            && field.is_some_and(is_paging_field)
        {
            self.close_suspects(result, |suspicion| matches!(suspicion, Suspicion::Partial { .. }));
        }
    }

    /// The plan uses `value` as a mapping, so it knows that iterating it yields keys.
    fn record_mapping_use(&mut self, value: &Value) {
        if let (Data::Dict(_), Some(identity)) = (&value.data, value.identity())
            && self.untyped.remove(&identity).is_some()
        {
            self.close_suspects(identity, |suspicion| *suspicion == Suspicion::RecordAsRows);
        }
    }

    fn record_type_test(&mut self, value: &Value) {
        let Some(identity) = value.identity() else { return };
        self.untyped.remove(&identity);
        self.close_suspects(identity, |suspicion| {
            matches!(suspicion, Suspicion::TextAsRows | Suspicion::RecordAsRows | Suspicion::WrongType)
        });
    }

    fn add_suspect(&mut self, site: &CallSite, suspicion: Suspicion, result: &Value) -> Label {
        let Callee::Tool(tool) = &site.callee else { return Label::NONE };
        let suspect =
            Suspect { source: Source::new(&tool.spec.server, &tool.spec.name, site.line), suspicion };
        let results = self.open.entry(suspect.without_line()).or_default();
        results.insert(result.identity().unwrap_or_default(), result.clone());
        Label::from_suspect(suspect)
    }

    fn close_suspects(&mut self, result: Identity, applies: impl Fn(&Suspicion) -> bool) {
        for (_, results) in self.open.iter_mut().filter(|(suspect, _)| applies(&suspect.suspicion)) {
            results.remove(&result);
        }
    }
}

impl EmptyChecks {
    pub fn record_filter(&mut self, span: Span, condition: &Value) {
        if !condition.label.is_empty() {
            let label = self.filters.entry(span).or_insert_with(|| Some(condition.label.clone()));
            label.take_if(|_| condition.is_truthy());
        }
    }

    /// The plan tests the truth of `value`.
    pub fn record_test(&mut self, value: &Value) {
        if value.count() == Some(0) || value.identity().is_some() && !value.is_truthy() {
            self.tested.join(&value.label);
        }
    }

    pub fn inspect_operation(&mut self, operation: &Operation, args: &[Value]) {
        let is_length = || matches!(operation.args.first(), Some(Expr::Op(inner)) if matches!(inner.op, Op::Function(function, _) if function.name() == "len"));
        match (&operation.op, args) {
            (Op::Not | Op::Truth, [value]) => self.record_test(value),
            (Op::Compare(CmpOp::Eq | CmpOp::Ne), [value, other]) if other.count() == Some(0) => {
                self.record_test(value)
            }
            (Op::Compare(_), [length, _]) if matches!(length.data, Data::Int(0)) && is_length() => {
                self.tested.join(&length.label);
            }
            _ => {}
        }
    }

    pub fn is_tested(&self, label: &Label) -> bool {
        self.tested.covers_sources(label)
    }

    pub fn get_empty_filters(&self) -> BTreeSet<Span> {
        let is_untested = |label: &Option<Label>| label.as_ref().is_some_and(|label| !self.is_tested(label));
        self.filters.iter().filter(|(_, label)| is_untested(label)).map(|(span, _)| *span).collect()
    }
}

fn is_page_key(key: &Value) -> bool {
    key.as_str().is_some_and(is_page_parameter)
}

fn requests_later_page(args: &Value) -> bool {
    args.entries().any(|(key, arg)| is_page_key(key) && arg.is_truthy())
}
