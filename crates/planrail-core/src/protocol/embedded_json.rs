//! Serializes JSON text as JSON and not as a string, so that a value has the same bytes wherever a log holds it.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

pub fn serialize<S: Serializer>(json: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::from_str::<&RawValue>(json).map_err(ser::Error::custom)?.serialize(serializer)
}

/// Format 1 held a call's arguments in a string. Arguments are an object, so the two forms are distinct.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    let json = Box::<RawValue>::deserialize(deserializer)?;
    if json.get().starts_with('"') {
        return serde_json::from_str(json.get()).map_err(de::Error::custom);
    }
    Ok(json.get().into())
}
