//! Describes a result's shape to the planner: types and field names, never a value.
//!
//! Whoever wrote an untrusted result also chose its field names, so those are filtered or only counted.

use planrail_lang::{Data, Value};

const MAX_DEPTH: usize = 4;
const MAX_FIELDS: usize = 24;
/// How many values of one list or field are inspected.
const MAX_SAMPLES: usize = 50;
const MAX_NAME_WORDS: usize = 2;

/// Two of these are too few to express an instruction.
const FIELD_NOUNS: &str = "account active address age amount assignee at attendee author balance body branch \
    category channel city code column comment company contact content cost count country created currency cursor \
    customer data date datetime day deadline department description detail due duration edge email employee end \
    entity entry entries event fare fee field file first from full group has hash hit hour html id index info invoice \
    is item key kind label last length level limit line link location max member message meta metadata method \
    min minute model month more name next node note number observation offset order owner page paid parent path \
    payment per phone price priority product project quantity rank rate rating recipient record ref refund region \
    relation result role row score second sender sent sha size sku source start state status stock subject \
    subtotal sum summary table tag target task tax team text ticket time timestamp title to token total type unit \
    updated uri url usd user username uuid value version weight year zone";

/// Which field names a shape shows. The other fields are counted.
#[derive(Clone, Copy)]
pub enum ShownNames {
    Identifiers,
    /// Names that are one or two of `FIELD_NOUNS`.
    CommonNouns,
    None,
}

/// For example `[{id: int, total: float|None, note?: str, +2 fields}]`, where `?` marks a field that some rows lack.
pub fn describe_shape(results: &[&Value], shown: ShownNames) -> String {
    describe_values(results.get(..MAX_SAMPLES).unwrap_or(results), shown, 0)
}

/// The union of the shapes of `values`.
fn describe_values(values: &[&Value], shown: ShownNames, depth: usize) -> String {
    let mut type_names: Vec<_> = values.iter().map(|value| value.type_name()).collect();
    type_names.sort_by_key(|name| (*name == "NoneType", *name));
    type_names.dedup();
    let shapes = type_names.into_iter().map(|type_name| match type_name {
        "list" if depth < MAX_DEPTH => {
            let lists = values
                .iter()
                .filter_map(|value| if let Data::List(items) = &value.data { Some(items) } else { None });
            let items: Vec<_> = lists.flat_map(|items| items.iter()).take(MAX_SAMPLES).collect();
            format!("[{}]", describe_values(&items, shown, depth + 1))
        }
        "dict" if depth < MAX_DEPTH => {
            let records: Vec<_> =
                values.iter().copied().filter(|value| matches!(value.data, Data::Dict(_))).collect();
            describe_records(&records, shown, depth)
        }
        "NoneType" => "None".to_owned(),
        _ => type_name.to_owned(),
    });
    shapes.collect::<Vec<_>>().join("|")
}

fn describe_records(records: &[&Value], shown: ShownNames, depth: usize) -> String {
    let mut names: Vec<&str> = Vec::new();
    for (key, _) in records.iter().flat_map(|record| record.entries().take(4 * MAX_FIELDS)) {
        let name = key.as_str().filter(|name| names.len() < MAX_FIELDS && !names.contains(name));
        names.extend(name.filter(|name| is_shown(name, shown)));
    }
    let count_hidden = |record: &&Value| {
        record.count().unwrap_or(0) - names.iter().filter(|name| record.get_field(name).is_some()).count()
    };
    let hidden_count = records.iter().map(count_hidden).max().filter(|count| *count > 0);
    let fields = names.iter().map(|name| {
        let values: Vec<_> = records.iter().filter_map(|record| record.get_field(name)).collect();
        let optional = if values.len() < records.len() { "?" } else { "" };
        format!("{name}{optional}: {}", describe_values(&values, shown, depth + 1))
    });
    let hidden = hidden_count.map(|count| format!("+{}", crate::text::format_count(count, "field")));
    format!("{{{}}}", fields.chain(hidden).collect::<Vec<_>>().join(", "))
}

pub fn is_shown(name: &str, shown: ShownNames) -> bool {
    let is_identifier = name.len() <= 40
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_noun = |word: &String| {
        FIELD_NOUNS.split_ascii_whitespace().any(|noun| noun == word || Some(noun) == word.strip_suffix('s'))
    };
    match shown {
        ShownNames::Identifiers => is_identifier,
        ShownNames::CommonNouns if is_identifier => {
            let words = planrail_lang::split_identifier(name);
            words.len() <= MAX_NAME_WORDS && words.iter().all(is_noun)
        }
        ShownNames::CommonNouns | ShownNames::None => false,
    }
}
