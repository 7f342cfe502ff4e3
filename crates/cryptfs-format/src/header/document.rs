//! A header's values as TOML, and as the bytes that its MAC and checksum cover.

use toml::{Table, Value};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::{CHECKSUM, HeaderDamage, HeaderError, MAX_LEN, checksum_of};
use crate::{FORMAT, encoding, text};

const PREAMBLE: &str = "\
# The header of a Cryptfs volume. Do not edit it, and keep a copy:
# without it, only the recovery key opens the files.
";

/// Every value needs one of these. Parsed, a value can take hundreds of times the room of its
/// text, so the cap on size does not bound memory well enough.
const PUNCTUATION: [char; 5] = ['=', ',', '.', '[', '{'];
const MAX_PUNCTUATION: usize = 4096;
/// The cap on dots between the parts of keys. The parser limits brackets and dots each on its own,
/// and together they can nest deeply enough to overflow the stack.
const MAX_KEY_DOTS: usize = 64;

/// The order in which fields are written. Any others follow.
const ORDER: [&str; 9] =
    ["format", "volume_id", "generation", "cipher", "name_limit", "mac", "checksum", "label", "kind"];

/// Gives only strings, integers, and arrays and tables of those.
pub(super) fn parse(bytes: &[u8]) -> Result<Table, HeaderError> {
    let text::Decoded { text, had_errors } = text::decode(&bytes[..bytes.len().min(MAX_LEN)]);
    let table = if bytes.len() > MAX_LEN || !is_within_caps(&text) {
        Err(HeaderDamage::TooLarge)
    } else {
        let table = text.parse::<Table>().ok();
        table.filter(|table| !had_errors && table.values().all(is_plain)).ok_or_else(|| {
            if text::looks_like_unmarked_utf16(bytes) {
                HeaderDamage::UnmarkedUtf16
            } else {
                HeaderDamage::Syntax
            }
        })
    };
    match declared_format(&text).filter(|&format| format > FORMAT.into()) {
        None => table.map_err(HeaderError::Damaged),
        Some(_) if table.is_ok_and(was_of_this_format) => Err(HeaderError::Damaged(HeaderDamage::Checksum)),
        Some(format) => Err(HeaderError::NewerFormat(format)),
    }
}

/// A later format's checksum would cover its own number. If the checksum fits format 1, the number itself is damaged.
fn was_of_this_format(mut values: Table) -> bool {
    values.insert("format".into(), FORMAT.into());
    values.remove(CHECKSUM) == Some(checksum_of(&values))
}

/// Every format keeps this one line, whatever becomes of the rest.
fn declared_format(text: &str) -> Option<u64> {
    let line = text.lines().map(str::trim).find(|line| line.starts_with("format"));
    let line = line.filter(|line| is_within_caps(line))?;
    line.parse::<Table>().ok()?.get("format")?.as_integer()?.try_into().ok()
}

/// Whether the text is within the caps on values and nesting. No other may be given to the parser.
fn is_within_caps(text: &str) -> bool {
    let dots = Source::new(text).lex().filter(|token| token.kind() == TokenKind::Dot);
    text.matches(PUNCTUATION).count() <= MAX_PUNCTUATION && dots.count() <= MAX_KEY_DOTS
}

/// Nesting is limited, which bounds the recursion here and below.
fn is_plain(value: &Value) -> bool {
    match value {
        Value::String(_) | Value::Integer(_) => true,
        Value::Array(items) => items.iter().all(is_plain),
        Value::Table(table) => table.values().all(is_plain),
        Value::Float(_) | Value::Boolean(_) | Value::Datetime(_) => false,
    }
}

/// Every value has its type and length in front, so different tables give different bytes.
pub(super) fn canonical(table: &Table) -> Vec<u8> {
    let mut out = Vec::new();
    put_table(&mut out, table);
    out
}

fn put_table(out: &mut Vec<u8>, table: &Table) {
    put_head(out, b't', table.len() as i64);
    // The parser's own order depends on its Cargo features.
    let mut fields: Vec<_> = table.iter().collect();
    fields.sort_by_key(|&(name, _)| name);
    for (name, value) in fields {
        put_string(out, name);
        put_value(out, value);
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::String(text) => put_string(out, text),
        Value::Integer(number) => put_head(out, b'i', *number),
        Value::Array(items) => {
            put_head(out, b'a', items.len() as i64);
            items.iter().for_each(|item| put_value(out, item));
        }
        Value::Table(table) => put_table(out, table),
        _ => unreachable!("`parse` refuses other values"),
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    put_head(out, b's', text.len() as i64);
    out.extend_from_slice(text.as_bytes());
}

fn put_head(out: &mut Vec<u8>, kind: u8, number: i64) {
    out.push(kind);
    out.extend_from_slice(&number.to_le_bytes());
}

/// Writes ASCII only, which survives an editor that guesses the encoding.
pub(super) fn render(table: &Table) -> String {
    let mut top = table.clone();
    let slots = top.remove("slot");
    let mut text = format!("{PREAMBLE}{}\n", assignments(&top).join("\n"));
    for slot in slots.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_table) {
        text += &format!("\n[[slot]]\n{}\n", assignments(slot).join("\n"));
    }
    text
}

fn assignments(table: &Table) -> Vec<String> {
    let mut fields: Vec<_> = table.iter().collect();
    fields.sort_by_key(|&(name, _)| {
        (ORDER.iter().position(|first| first == name).unwrap_or(ORDER.len()), name)
    });
    let assignment = |(name, value): (&String, _)| {
        let bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        format!("{} = {}", if bare { name.clone() } else { quoted(name) }, inline(value))
    };
    fields.into_iter().map(assignment).collect()
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Integer(number) => number.to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Table(table) => format!("{{ {} }}", assignments(table).join(", ")),
        _ => unreachable!("`parse` refuses other values"),
    }
}

fn quoted(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        _ => format!("\\U{:08X}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Typed access to the values of a header's table.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a Table);

impl<'a> Fields<'a> {
    /// An unknown field may change what the others mean, so it cannot be passed over.
    pub(super) fn allow_only(self, known: &[&str]) -> Result<(), HeaderError> {
        match self.0.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(HeaderError::Unsupported(name.clone())),
            None => Ok(()),
        }
    }

    pub(super) fn text(self, name: &'static str) -> Result<&'a str, HeaderError> {
        self.get(name, Value::as_str)
    }

    pub(super) fn bytes<T: TryFrom<Vec<u8>>>(self, name: &'static str) -> Result<T, HeaderError> {
        self.get(name, |value| encoding::decode(value.as_str()?.as_bytes())?.try_into().ok())
    }

    pub(super) fn integer<N: TryFrom<i64>, T>(
        self,
        name: &'static str,
        check: impl FnOnce(N) -> Option<T>,
    ) -> Result<T, HeaderError> {
        self.get(name, |value| check(value.as_integer()?.try_into().ok()?))
    }

    /// An array of at least one table.
    pub(super) fn tables(self, name: &'static str) -> Result<Vec<Self>, HeaderError> {
        self.get(name, |value| {
            let array = value.as_array().filter(|array| !array.is_empty())?;
            array.iter().map(|item| item.as_table().map(Self)).collect()
        })
    }

    fn get<T>(self, name: &'static str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T, HeaderError> {
        self.0.get(name).and_then(read).ok_or(invalid(name))
    }
}

pub(super) fn invalid(name: &'static str) -> HeaderError {
    HeaderError::Damaged(HeaderDamage::Field(name))
}

pub(super) fn table<const N: usize>(fields: [(&str, Value); N]) -> Table {
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
