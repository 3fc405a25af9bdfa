//! Recognizes a result that is one page of a longer list.
//!
//! Field names are compared in lower case and without punctuation, so `has_more` and `hasMore` are one name.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use crate::{Data, Value};

/// GraphQL puts `pageInfo` four dicts deep.
const MAX_DEPTH: usize = 5;
/// How many fields of one result are inspected.
const MAX_FIELDS: usize = 500;

static NOTICE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r"(?i-u)\b(?:showing|first) (?:first |top )?(?:1-)?(\d+) (?:\w+ )?(?:out )?of (\d+)|\b(no |not )?(?:truncated|more (?:results|rows|items|pages)|next page)\b";
    Regex::new(pattern).ok()
});

#[derive(Clone, Copy, PartialEq)]
enum FieldKind {
    MoreFlag,
    LastFlag,
    Cursor,
    Total,
    PageCount,
    /// `next` or `cursor`, which other records have too.
    AmbiguousCursor,
    /// `total` or `count`, which may be an amount of money.
    AmbiguousTotal,
}

/// What a result says about its own completeness.
#[derive(Default)]
pub struct Page {
    /// The dicts that hold paging fields.
    pub records: Vec<Value>,
    pub row_count: usize,
    /// The flag or cursor that says that another page follows.
    next_field: Option<Arc<str>>,
    /// The field that gives the number of rows in all pages, and that number.
    total: Option<(Arc<str>, usize)>,
    /// A flag says that no page follows, which outranks a cursor or a total.
    is_last: bool,
}

impl Page {
    pub fn inspect(result: &Value) -> Self {
        let mut page = Self::default();
        let (mut records, mut rows) = (Vec::new(), Vec::new());
        collect_records(result, true, 0, &mut { MAX_FIELDS }, &mut records, &mut rows);
        page.row_count = rows.iter().filter_map(|list| list.count()).sum();
        for (record, is_envelope) in records {
            let is_envelope = is_envelope && !rows.is_empty();
            let mut has_paging_field = false;
            for (name, field) in named_fields(record).take(MAX_FIELDS) {
                let Some(kind) = classify_field(name) else { continue };
                has_paging_field = true;
                let count = field.as_integer().and_then(|count| usize::try_from(count).ok());
                let has_next = match (kind, &field.data) {
                    (FieldKind::MoreFlag | FieldKind::LastFlag, Data::Bool(flag)) => {
                        let has_next = *flag == (kind == FieldKind::MoreFlag);
                        // GitHub's `incomplete_results: false` and a `truncated: false` say nothing of paging.
                        let name = normalize(name);
                        page.is_last |=
                            !has_next && !matches!(name.as_str(), "incompleteresults" | "truncated");
                        has_next
                    }
                    (FieldKind::Cursor, _) => {
                        field.is_truthy() && count.is_some() == field.as_integer().is_some()
                    }
                    (FieldKind::AmbiguousCursor, _) => is_envelope && field.is_truthy(),
                    (FieldKind::PageCount, _) => {
                        let number = named_fields(record)
                            .find(|(name, _)| {
                                matches!(&*normalize(name), "page" | "currentpage" | "pagenumber")
                            })
                            .and_then(|(_, number)| number.as_integer());
                        !rows.is_empty() && field.as_integer() > Some(number.unwrap_or(1))
                    }
                    (FieldKind::Total | FieldKind::AmbiguousTotal, _) => {
                        let is_count = kind == FieldKind::Total || !is_amount(record, field, &rows);
                        if is_envelope && is_count && count > page.total.as_ref().map(|total| total.1) {
                            page.total = count.map(|count| (name.into(), count));
                        }
                        false
                    }
                    _ => false,
                };
                if has_next && (page.next_field.is_none() || kind == FieldKind::MoreFlag) {
                    page.next_field = Some(name.into());
                    page.is_last &= !matches!(kind, FieldKind::MoreFlag | FieldKind::LastFlag);
                }
            }
            page.records.extend(has_paging_field.then(|| record.clone()));
        }
        page
    }

    /// The field which says that rows remain, once `fetched_count` rows have been fetched from all pages.
    pub fn get_continuation(&self, fetched_count: usize) -> Option<Arc<str>> {
        let total = self.total.as_ref().filter(|(_, total)| *total > fetched_count).map(|(name, _)| name);
        self.next_field.as_ref().or(total).filter(|_| !self.is_last).cloned()
    }

    /// Whether a prose block beside a result says that rows were left out.
    pub fn is_announced_by(notice: &str) -> bool {
        let mut matches = NOTICE.iter().flat_map(|pattern| pattern.captures_iter(notice));
        matches.any(|found| match (found.get(1), found.get(2)) {
            (Some(shown), Some(total)) => shown.as_str() != total.as_str(),
            _ => found.get(3).is_none(),
        })
    }
}

pub fn is_paging_field(name: &str) -> bool {
    classify_field(name).is_some()
}

/// Whether a tool's parameter called `name` selects a page.
pub fn is_page_parameter(name: &str) -> bool {
    let name = normalize(name);
    name.contains("cursor")
        || ["page", "token", "offset"].iter().any(|suffix| name.ends_with(suffix))
        || matches!(
            name.as_str(),
            "pagenumber"
                | "pagenum"
                | "pageindex"
                | "pageno"
                | "skip"
                | "start"
                | "startat"
                | "startindex"
                | "after"
                | "afterid"
                | "startingafter"
                | "marker"
                | "next"
        )
}

fn classify_field(name: &str) -> Option<FieldKind> {
    Some(match normalize(name).as_str() {
        "hasmore" | "hasnext" | "hasnextpage" | "hasmoreresults" | "hasmorepages" | "hasmoreitems"
        | "more" | "moreresults" | "moreavailable" | "truncated" | "istruncated" | "incompleteresults" => {
            FieldKind::MoreFlag
        }
        "islast" | "islastpage" => FieldKind::LastFlag,
        "nextcursor"
        | "nextpagetoken"
        | "nexttoken"
        | "nextpage"
        | "nextoffset"
        | "nextlink"
        | "odatanextlink"
        | "nexturl"
        | "nextpageurl"
        | "nextpagecursor"
        | "continuationtoken"
        | "nextcontinuationtoken"
        | "lastevaluatedkey"
        | "nextrecordsurl"
        | "nextmarker" => FieldKind::Cursor,
        "totalcount" | "totalresults" | "totalitems" | "totalsize" | "totalhits" | "totalrecords"
        | "totalrows" | "totalelements" | "totalentries" | "totalmatches" | "numfound" | "odatacount" => {
            FieldKind::Total
        }
        "totalpages" => FieldKind::PageCount,
        "next" | "cursor" => FieldKind::AmbiguousCursor,
        "total" | "count" => FieldKind::AmbiguousTotal,
        _ => return None,
    })
}

/// Long names and names with other characters than a program's identifiers become the empty string.
fn normalize(name: &str) -> String {
    let is_plain = name.len() <= 32 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@$".contains(c));
    name.chars().filter(|c| is_plain && c.is_ascii_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect()
}

fn named_fields(record: &Value) -> impl Iterator<Item = (&str, &Value)> {
    record.entries().filter_map(|(name, field)| Some((name.as_str()?, field)))
}

/// Collects `record` and the dicts nested in it, each with whether it describes a list and not an entity, and
/// the lists that they hold. It does not enter lists.
fn collect_records<'a>(
    record: &'a Value,
    is_metadata: bool,
    depth: usize,
    budget: &mut usize,
    records: &mut Vec<(&'a Value, bool)>,
    rows: &mut Vec<&'a Value>,
) {
    if !matches!(record.data, Data::Dict(_)) {
        return;
    }
    let index = records.len();
    records.push((record, false));
    let mut has_list = false;
    for (name, field) in named_fields(record) {
        let Some(remaining) = budget.checked_sub(1) else { break };
        *budget = remaining;
        match field.data {
            Data::List(_) => {
                has_list = true;
                rows.push(field);
            }
            Data::Dict(_) if depth < MAX_DEPTH => {
                let name = normalize(name);
                let is_metadata = ["meta", "pag", "links", "info"].iter().any(|part| name.contains(part));
                collect_records(field, is_metadata, depth + 1, budget, records, rows);
            }
            _ => {}
        }
    }
    if let Some((_, is_envelope)) = records.get_mut(index) {
        *is_envelope = (is_metadata || has_list) && record.get_field("id").is_none();
    }
}

/// Whether the `total` of `record` is a sum over `rows`, as in an invoice, and not their number.
fn is_amount(record: &Value, total: &Value, rows: &[&Value]) -> bool {
    let has_field = |record: &Value, parts: &[&str]| {
        named_fields(record)
            .take(MAX_FIELDS)
            .any(|(name, _)| parts.iter().any(|part| normalize(name).contains(part)))
    };
    if has_field(record, &["page", "limit", "offset", "cursor", "startat", "skip"]) {
        return false;
    }
    let is_column_sum = |list: &&Value| {
        let first = list.get_child(0).unwrap_or_default();
        let sum = |get_cell: &dyn Fn(Value) -> Option<Value>| {
            let cells = (0..)
                .map_while(|index| list.get_child(index))
                .map(|row| Some(get_cell(row)?.as_number()?.float()));
            cells
                .sum::<Option<f64>>()
                .zip(total.as_number())
                .is_some_and(|(sum, total)| (sum - total.float()).abs() < 0.005)
        };
        has_field(&first, &["quantity", "qty"])
            || sum(&Some)
            || named_fields(&first).take(32).any(|(name, _)| sum(&|row| row.get_field(name).cloned()))
    };
    has_field(record, &["currency", "subtotal", "tax", "price", "amount", "invoice"])
        || rows.iter().any(is_column_sum)
}
