//! Compares a tool's result with the shape that a plan may assume.

mod paging;
mod structure;

pub use self::paging::is_page_parameter;
pub(crate) use self::paging::{Page, is_paging_field};
pub(crate) use self::structure::Structure;
use crate::value::decode;
use crate::{Data, RuntimeError, Tool, Value};

impl Tool {
    /// Whether the tool is known to return text, so that any structure in a result is the text's own.
    pub fn returns_text(&self) -> bool {
        self.structure().is_some_and(Structure::is_string)
    }

    /// Makes a list of a `result` that was decoded from the text `blocks`, if this tool is known to return a list
    /// and sent one block for each row. Any other `result` is returned unchanged.
    pub fn collect_rows(&self, result: Value, blocks: &[String]) -> Result<Value, RuntimeError> {
        let Some((list, item)) = self.structure().and_then(|list| Some((list, list.row_structure()?))) else {
            return Ok(result);
        };
        if list.matches(&result) {
            return Ok(result);
        }
        let mut rows = Vec::new();
        for block in blocks.iter().filter(|block| blocks.len() > 1 || !block.trim().is_empty()) {
            let row = match decode(block)? {
                // A lone sentence, such as "No employee found.", is what many tools send in place of a list.
                None if blocks.len() == 1 && (!item.is_string() || is_sentence(block)) => return Ok(result),
                Some(_) if blocks.len() == 1 && item.is_string() && result.count().is_some() => {
                    return Ok(result);
                }
                _ if item.is_string() && result.notice().is_none() => block.as_str().into(),
                Some(row) => row,
                None if result.notice().is_some() => continue,
                None => block.as_str().into(),
            };
            let is_envelope =
                matches!(row.data, Data::Dict(_)) && row.contains_rows() && !item.declares_field_of(&row);
            if is_envelope && blocks.len() == 1 || !item.matches_type(&row) {
                return Ok(result);
            }
            rows.push(row);
        }
        Ok(Value::try_list(rows)?.with_text_of(&result))
    }
}

fn is_sentence(text: &str) -> bool {
    let text = text.trim();
    text.contains('\n')
        || text.contains(' ') && text.ends_with(['.', '!'])
        || ["No ", "no ", "Nothing "].iter().any(|opening| text.starts_with(opening))
}

/// Whether the keys of the dict `value` are field names, as in one row or an envelope, and not data, as in a
/// mapping from dates or names to counts.
pub(crate) fn is_record(value: &Value) -> bool {
    let Some((_, first)) = value.entries().next() else { return false };
    let names = || value.entries().map(|(key, _)| key.as_str().unwrap_or_default());
    let is_identifier = |name: &str| {
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphabetic() || c == '_')
    };
    let is_uniform = value.get_child(1).is_some()
        && value.entries().all(|(_, field)| match (&first.data, &field.data) {
            (Data::Dict(_), Data::Dict(_)) => true,
            _ => first.as_number().is_some() && field.as_number().is_some(),
        });
    let is_common_field = |name: &str| {
        let name = name.to_ascii_lowercase();
        matches!(name.as_str(), "id" | "count" | "total" | "data" | "meta") || name.ends_with("_id")
    };
    names().any(is_identifier) && (!is_uniform || names().any(is_common_field))
}
