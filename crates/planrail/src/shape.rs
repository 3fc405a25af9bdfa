//! The shape of a tool's results, inferred from any number of calls.
//!
//! A shape goes into the planner's prompt, and a server or the author of its data chose the keys. So it contains no
//! value, only keys that are short identifiers, and no key of a dict that may be keyed by data.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use planrail_lang::schema::get_json_type;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

const MAX_DEPTH: usize = 5;
const MAX_FIELDS: usize = 40;
const MAX_KEY_BYTES: usize = 32;
/// A limit on rows is a round number: a multiple of this one.
const ROW_LIMIT_STEP: usize = 5;

/// Too short to reveal what was hashed.
type Digest = u16;

/// What all observed results have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    root: Node,
    /// The length of the longest result that is a list.
    max_row_count: usize,
    /// The digests of the first two different results of that length.
    longest_results: BTreeSet<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    /// JSON Schema type names.
    types: BTreeSet<String>,
    items: Option<Box<Node>>,
    dict: Option<Dict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Dict {
    /// The keys are field names that the tool defines.
    Record { fields: BTreeMap<String, Node>, required: BTreeSet<String> },
    /// The keys may be data. `first` identifies the first dict, while all have had the same keys.
    Mapping { values: Box<Node>, first: Option<DictDigests> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct DictDigests {
    keys: Digest,
    entity: Digest,
    content: Digest,
}

/// A result, or a value nested in one.
#[derive(Clone, Copy)]
struct Sample<'a> {
    value: &'a Json,
    args: &'a Json,
    /// A digest of the call's arguments and the value's path, which differs between different entities.
    entity: Digest,
}

type SamplesByKey<'a> = BTreeMap<&'a str, Vec<Sample<'a>>>;

impl Shape {
    /// The shape that also covers `calls`, each of which is its arguments and its result.
    pub fn merge_calls(&self, calls: &[(Json, Json)]) -> Self {
        let mut shape = self.clone();
        // A result that repeats an argument has whatever shape the caller chose.
        let calls = calls.iter().filter(|(args, result)| list_children(args).all(|arg| arg != result));
        let samples: Vec<_> =
            calls.map(|(args, value)| Sample { value, args, entity: compute_digest(args) }).collect();
        shape.root.merge_samples(&samples, 0);
        for Sample { value, args, .. } in samples {
            let row_count = value.as_array().map_or(0, Vec::len);
            if row_count > shape.max_row_count {
                (shape.max_row_count, shape.longest_results) = (row_count, BTreeSet::new());
            }
            let is_requested_count = list_children(args).any(|arg| *arg == row_count);
            if row_count > 0
                && row_count == shape.max_row_count
                && shape.longest_results.len() < 2
                && !is_requested_count
            {
                shape.longest_results.insert(compute_digest(value));
            }
        }
        shape
    }

    /// A schema that every observed result satisfies, unless their type is unknown. It never forbids additional fields.
    pub fn to_schema(&self) -> Option<Json> {
        let mut schema = self.root.to_schema();
        if self.longest_results.len() > 1 && self.max_row_count.is_multiple_of(ROW_LIMIT_STEP) {
            schema.insert("maxItems".into(), self.max_row_count.into());
        }
        let is_known = !schema.is_empty();
        schema.insert("x-learned".into(), true.into());
        is_known.then(|| schema.into())
    }
}

impl Node {
    fn merge_samples(&mut self, samples: &[Sample], depth: usize) {
        let types: BTreeSet<_> = samples.iter().map(|sample| get_json_type(sample.value)).collect();
        self.types.extend(types.iter().map(|name| (*name).to_owned()));
        if self.types.contains("number") {
            self.types.remove("integer");
        }
        if depth < MAX_DEPTH && types.contains("array") {
            let items = samples.iter().flat_map(|sample| {
                let items = sample.value.as_array().into_iter().flatten();
                items.enumerate().map(|(index, item)| sample.create_child(item, index))
            });
            self.items.get_or_insert_default().merge_samples(&items.collect::<Vec<_>>(), depth + 1);
        }
        if depth < MAX_DEPTH && types.contains("object") {
            let dicts: Vec<_> = samples.iter().filter(|sample| sample.value.is_object()).copied().collect();
            self.dict = Some(merge_dicts(self.dict.take(), &dicts, depth + 1));
        }
    }

    fn to_schema(&self) -> Map<String, Json> {
        let mut schema = Map::new();
        match Vec::from_iter(&self.types).as_slice() {
            // Nulls alone do not reveal the type of the other values.
            [] => return schema,
            [only] if *only == "null" => return schema,
            [only] => schema.insert("type".into(), json!(only)),
            several => schema.insert("type".into(), json!(several)),
        };
        schema.extend(self.items.iter().map(|items| ("items".to_owned(), items.to_schema().into())));
        match &self.dict {
            Some(Dict::Record { fields, required }) => {
                let properties = fields.iter().map(|(name, field)| (name, Json::from(field.to_schema())));
                schema.insert("properties".into(), properties.collect());
                schema.insert("required".into(), json!(required));
                schema.insert("additionalProperties".into(), true.into());
            }
            Some(Dict::Mapping { values, .. }) => {
                schema.insert("additionalProperties".into(), values.to_schema().into());
            }
            None => {}
        }
        schema
    }
}

fn merge_dicts(known: Option<Dict>, dicts: &[Sample], depth: usize) -> Dict {
    let mut samples_by_key = SamplesByKey::new();
    for dict in dicts {
        for (key, value) in dict.value.as_object().into_iter().flatten() {
            samples_by_key.entry(key).or_default().push(Sample { value, ..*dict });
        }
    }
    let is_in_every_dict =
        |key: &str| samples_by_key.get(key).is_some_and(|samples| samples.len() == dicts.len());
    let digests: Vec<_> = dicts.iter().map(Sample::compute_dict_digests).collect();
    let (mut fields, mut required) = match known {
        Some(Dict::Record { fields, required }) if required.iter().any(|key| is_in_every_dict(key)) => {
            (fields, required)
        }
        // The results have no field in common, as the rows of different queries do.
        Some(Dict::Record { .. }) => return Dict::Mapping { values: Box::default(), first: None },
        Some(Dict::Mapping { values, first: None }) => {
            return merge_mapping(values, None, &samples_by_key, depth);
        }
        known => {
            let (values, first) = match known {
                Some(Dict::Mapping { values, first }) => (values, first),
                _ => (Box::default(), digests.first().copied()),
            };
            let first = first.filter(|first| digests.iter().all(|other| other.keys == first.keys));
            let is_repeated = first.is_some_and(|first| {
                digests.iter().any(|other| other.entity != first.entity && other.content != first.content)
            });
            if !is_record(&samples_by_key, dicts.len(), is_repeated) {
                return merge_mapping(values, first, &samples_by_key, depth);
            }
            (BTreeMap::new(), samples_by_key.keys().map(|key| (*key).to_owned()).collect())
        }
    };
    for (key, samples) in &samples_by_key {
        if fields.contains_key(*key)
            || fields.len() < MAX_FIELDS && is_field_name(key) && !is_in_arguments(key, samples)
        {
            fields.entry((*key).to_owned()).or_default().merge_samples(samples, depth);
        }
    }
    required.retain(|key| fields.contains_key(key) && is_in_every_dict(key));
    Dict::Record { fields, required }
}

fn merge_mapping(
    mut values: Box<Node>,
    first: Option<DictDigests>,
    samples_by_key: &SamplesByKey,
    depth: usize,
) -> Dict {
    let samples = samples_by_key
        .iter()
        .flat_map(|(key, samples)| samples.iter().map(move |sample| sample.create_child(sample.value, key)));
    values.merge_samples(&samples.collect::<Vec<_>>(), depth);
    Dict::Mapping { values, first }
}

/// Whether the keys of `dict_count` dicts are field names. `is_repeated` if different entities had the same keys.
fn is_record(samples_by_key: &SamplesByKey, dict_count: usize, is_repeated: bool) -> bool {
    let field_name_count = samples_by_key.keys().filter(|key| is_field_name(key)).count();
    if samples_by_key.len() > MAX_FIELDS
        || field_name_count * 2 <= samples_by_key.len()
        || samples_by_key.values().all(|samples| samples.len() < dict_count)
        || samples_by_key.iter().any(|(key, samples)| is_in_arguments(key, samples))
    {
        return false;
    }
    // Values of a single type suggest a mapping.
    let get_kind =
        |sample: &Sample| if sample.value.is_number() { "number" } else { get_json_type(sample.value) };
    let kinds: BTreeSet<_> =
        samples_by_key.values().flatten().map(get_kind).filter(|kind| *kind != "null").collect();
    kinds.len() > 1 || is_repeated
}

/// Whether `key` is too short to be a sentence, and has too few digits to be an id.
fn is_field_name(key: &str) -> bool {
    let count_chars = |predicate: fn(&char) -> bool| key.chars().filter(predicate).count();
    key.len() <= MAX_KEY_BYTES
        && key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "_/".contains(c))
        && count_chars(char::is_ascii_digit) <= 2
        && count_chars(|c| "_/".contains(*c) || c.is_ascii_uppercase()) <= 4
}

/// Whether the caller chose `key`, in every call that returned it.
fn is_in_arguments(key: &str, samples: &[Sample]) -> bool {
    fn contains_string(json: &Json, expected: &str) -> bool {
        json.as_str().is_some_and(|text| text.eq_ignore_ascii_case(expected))
            || list_children(json).any(|child| contains_string(child, expected))
    }
    samples.iter().all(|sample| contains_string(sample.args, key))
}

fn list_children(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten().chain(json.as_object().into_iter().flat_map(Map::values))
}

fn compute_digest(value: impl Hash) -> Digest {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value) as Digest
}

impl<'a> Sample<'a> {
    fn create_child(&self, value: &'a Json, key: impl Hash) -> Self {
        Self { value, args: self.args, entity: compute_digest((self.entity, key)) }
    }

    fn compute_dict_digests(&self) -> DictDigests {
        let keys: BTreeSet<_> = self.value.as_object().into_iter().flat_map(Map::keys).collect();
        DictDigests { keys: compute_digest(keys), entity: self.entity, content: compute_digest(self.value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Merges `results` one at a time, each with different arguments.
    fn learn_schema(results: &[Json]) -> Json {
        let calls =
            results.iter().enumerate().map(|(index, result)| [(json!({"id": index + 100}), result.clone())]);
        calls.fold(Shape::default(), |shape, call| shape.merge_calls(&call)).to_schema().unwrap()
    }

    #[test]
    fn dict_of_one_type_is_a_record_only_if_its_keys_repeat() {
        let (ann, bob) = (json!({"name": "Ann", "city": "Oslo"}), json!({"name": "Bob", "city": "Rome"}));
        assert!(learn_schema(std::slice::from_ref(&ann)).get("properties").is_none());
        assert_eq!(learn_schema(&[ann, bob])["required"], json!(["city", "name"]));
        assert!(
            learn_schema(&[json!({"ann": 1}), json!({"bob": 2}), json!({"ann": 3})])
                .get("properties")
                .is_none()
        );
    }

    #[test]
    fn field_that_one_result_lacks_is_optional() {
        let schema = learn_schema(&[json!({"id": 1, "note": "a"}), json!({"id": 2.5, "tag": null})]);
        assert_eq!(schema["required"], json!(["id"]));
        assert_eq!(
            schema["properties"],
            json!({"id": {"type": "number"}, "note": {"type": "string"}, "tag": {}})
        );
    }

    #[test]
    fn rows_with_no_common_field_have_no_field_names() {
        let schema = learn_schema(&[json!([{"id": 1, "name": "a"}]), json!([{"total": 1, "day": "b"}])]);
        assert!(schema.pointer("/items/properties").is_none());
    }

    #[test]
    fn repeated_round_length_is_a_row_limit() {
        let create_rows = |start: u32, count: u32| (start..start + count).collect::<Json>();
        assert_eq!(
            learn_schema(&[create_rows(0, 20), create_rows(1, 3), create_rows(2, 20)])["maxItems"],
            20
        );
        for counts in [[20, 3], [7, 7], [20, 21]] {
            assert!(
                learn_schema(&[create_rows(0, counts[0]), create_rows(1, counts[1])])
                    .get("maxItems")
                    .is_none()
            );
        }
    }
}
