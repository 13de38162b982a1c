//! The `tojson` of transformers, which is Python's `json.dumps`. That of minijinja escapes HTML.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

const MOST_DEPTH: usize = 64;
/// Fuel is charged only for the finished text.
const MOST_BYTES: usize = 64 << 20;

struct Writer {
    is_ascii: bool,
    sorts_keys: bool,
    indent: Option<usize>,
    after_item: String,
    after_key: String,
    json: String,
}

pub(super) fn tojson(value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let indent: Option<u8> = options.get("indent")?;
    let (after_item, after_key) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([item, key]) => (item.clone(), key.clone()),
        Some(_) => return Err(refuse("`separators` must be two texts")),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let mut writer = Writer {
        is_ascii: ensure_ascii.or(options.get("ensure_ascii")?).is_some_and(|flag| flag.is_true()),
        sorts_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent: indent.map(usize::from),
        after_item,
        after_key,
        json: String::new(),
    };
    options.assert_all_used()?;
    writer.value(value, 0).map(|()| writer.json)
}

fn refuse(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("tojson: {problem}"))
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MOST_DEPTH || self.json.len() > MOST_BYTES {
            return Err(refuse("the value is too large"));
        }
        match value.kind() {
            ValueKind::None => self.json += "null",
            ValueKind::Bool => self.json += if value.is_true() { "true" } else { "false" },
            ValueKind::Number => self.json += &value.to_string(),
            ValueKind::String => self.text(value),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.items(value, depth)?,
            kind => return Err(refuse(&format!("JSON has no {kind} value"))),
        }
        Ok(())
    }

    fn text(&mut self, value: &Value) {
        for character in serde_json::Value::from(value.to_string()).to_string().chars() {
            if self.is_ascii && character > '~' {
                self.json
                    .extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.json.push(character);
            }
        }
    }

    fn items(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<_> = value.try_iter()?.collect();
        if is_map && self.sorts_keys {
            items.sort();
        }
        self.json.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.json += &self.after_item;
            }
            self.new_line(depth + 1);
            if is_map {
                self.text(item);
                self.json += &self.after_key;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.json.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = self.indent {
            self.json.push('\n');
            self.json += &" ".repeat(indent * depth);
        }
    }
}
