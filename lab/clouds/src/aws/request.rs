//! The Query API's parameters, refusals and XML.

use std::fmt;

use quick_xml::escape::escape;
use serde_json::Value;

use super::Map;

pub type Answer<T = Value> = Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub code: &'static str,
    pub message: String,
}

pub fn refuse<T>(code: &'static str, message: impl Into<String>) -> Answer<T> {
    Err(Refusal { code, message: message.into() })
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

/// The lab's hardware failing is EC2's internal error.
pub fn internal(error: anyhow::Error) -> Refusal {
    Refusal { code: "InternalError", message: format!("{error:#}") }
}

pub struct Request(pub Map);

impl From<Map> for Request {
    fn from(fields: Map) -> Self {
        Self(fields)
    }
}

impl Request {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn required(&self, key: &str) -> Answer<&str> {
        self.get(key).map_or_else(
            || refuse("MissingParameter", format!("The request must contain the parameter {key}")),
            Ok,
        )
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    pub fn number(&self, key: &str) -> Answer<Option<u64>> {
        let number = self.get(key).map(str::parse::<u32>).transpose();
        number
            .map(|number| number.map(u64::from))
            .or_else(|_| refuse("InvalidParameterValue", format!("Invalid value for {key}")))
    }

    /// The values of `key.1`, `key.2` and so on.
    pub fn list(&self, key: &str) -> Vec<&str> {
        (1..).map_while(|n| self.get(&format!("{key}.{n}"))).collect()
    }

    pub fn tags(&self, key: &str) -> Answer<Map> {
        let tag = |n| {
            Some((
                self.get(&format!("{key}.{n}.Key"))?.to_owned(),
                self.get(&format!("{key}.{n}.Value")).unwrap_or_default().to_owned(),
            ))
        };
        let tags: Map = (1..).map_while(tag).collect();
        match tags
            .iter()
            .find(|(key, value)| key.len() > 128 || value.len() > 256 || key.starts_with("aws:"))
        {
            Some((key, _)) => {
                refuse("InvalidParameterValue", format!("The tag {key} is too long or reserved"))
            }
            None if tags.len() > 50 => {
                refuse("TagLimitExceeded", "A resource takes at most 50 tags")
            }
            None => Ok(tags),
        }
    }
}

/// Writes objects as elements and arrays as `<item>`s, and leaves nulls out.
pub fn write_xml(out: &mut String, name: &str, value: &Value) {
    if value.is_null() {
        return;
    }
    out.extend(["<", name, ">"]);
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| write_xml(out, name, value))
        }
        Value::Array(items) => items.iter().for_each(|item| write_xml(out, "item", item)),
        Value::String(text) => out.push_str(&escape(text)),
        other => out.push_str(&other.to_string()),
    }
    out.extend(["</", name.split(' ').next().unwrap_or(name), ">"]);
}
