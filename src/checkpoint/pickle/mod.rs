//! Reads a Python pickle into inert values. It imports nothing and calls nothing: a call is
//! recorded with its arguments, for whoever knows what it would have made.
//!
//! Values refer to each other by index, so cycles and deep nesting cost no recursion.

mod machine;
mod opcodes;

use std::borrow::Cow;
use std::ops::Range;

use super::error::Result;

/// Of a key that is a tuple. The same long string many times over would take quadratic memory.
const MOST_PARTS: usize = 4;

/// A range of the pickle's bytes, or of its tuples' elements.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// The limits on a pickle's size and memory keep every position below 2³².
    fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Span),
    Bytes(Span),
    Tuple(Span),
    /// A class, function or constant, by its position in `globals`.
    Global(usize),
    /// Something stored outside the pickle, by its position in `persistent_ids`.
    Persistent(usize),
    /// By its position in `objects`.
    Object(usize),
    /// Anything else, such as an integer beyond 64 bits.
    Opaque,
}

/// Something that later opcodes may add to.
pub(super) struct Object {
    /// The class or function that would have made it, or `None` for a built-in container.
    pub maker: Value,
    pub arguments: Value,
    /// What its `__setstate__` would have been given.
    pub state: Value,
    pub kind: Kind,
    pub items: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The result of a function, with no items.
    Call,
    /// Made by a class's `__new__`, with no items.
    Instance,
    List,
    /// Its items are keys and values in turn.
    Dict,
    Set,
}

pub(super) struct Pickle<'a> {
    /// Up to and with the opcode that ends it.
    pub bytes: &'a [u8],
    pub root: Value,
    pub objects: Vec<Object>,
    pub persistent_ids: Vec<Value>,
    elements: Vec<Value>,
    globals: Vec<(&'a [u8], &'a [u8])>,
}

impl<'a> Pickle<'a> {
    /// Reads the pickle at the start of `bytes`. If they end first, the cause is `Truncated`.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        machine::run(bytes)
    }

    /// The bytes of a string. Python 2's need not be UTF-8.
    pub fn text(&self, value: Value) -> Option<&'a [u8]> {
        let Value::Text(span) = value else { return None };
        Some(&self.bytes[span.range()])
    }

    pub fn tuple(&self, value: Value) -> Option<&[Value]> {
        let Value::Tuple(span) = value else { return None };
        Some(&self.elements[span.range()])
    }

    pub fn object(&self, value: Value) -> Option<&Object> {
        let Value::Object(index) = value else { return None };
        Some(&self.objects[index])
    }

    /// The elements of a tuple, list or set.
    pub fn sequence(&self, value: Value) -> Option<&[Value]> {
        match self.object(value) {
            Some(Object { kind: Kind::List | Kind::Set, items, .. }) => Some(items),
            _ => self.tuple(value),
        }
    }

    /// The keys and values of a dictionary; none for anything else.
    pub fn pairs(&self, value: Value) -> &[[Value; 2]] {
        match self.object(value) {
            Some(Object { kind: Kind::Dict, items, .. }) => items.as_chunks().0,
            _ => &[],
        }
    }

    /// A global's module and name.
    pub fn global(&self, value: Value) -> Option<(&'a [u8], &'a [u8])> {
        let Value::Global(index) = value else { return None };
        Some(self.globals[index])
    }

    /// Python's `str(key)`, for the keys that can be spelled without running anything.
    pub fn spell(&self, key: Value) -> Option<Cow<'a, str>> {
        let Some(parts) = self.tuple(key) else { return self.spell_scalar(key) };
        let part = |&part| match (part, self.spell_scalar(part)?) {
            (Value::Text(_), text) => Some(format!("'{text}'")),
            (_, other) => Some(other.into_owned()),
        };
        let parts: Vec<_> = parts.iter().take(MOST_PARTS + 1).map(part).collect::<Option<_>>()?;
        let comma = if parts.len() == 1 { "," } else { "" };
        (parts.len() <= MOST_PARTS).then(|| format!("({}{comma})", parts.join(", ")).into())
    }

    /// The most memory that [`spell`](Self::spell) takes for a key.
    pub fn bytes_to_spell(&self, key: Value) -> usize {
        let parts =
            self.tuple(key).unwrap_or(std::slice::from_ref(&key)).iter().take(MOST_PARTS + 1);
        // A byte may become four characters, in a string that doubles as it grows, and is copied.
        parts.map(|&part| 16 * self.binary(part).map_or(4, |binary| binary.stored.len())).sum()
    }

    fn spell_scalar(&self, key: Value) -> Option<Cow<'a, str>> {
        Some(match key {
            Value::Text(span) => String::from_utf8_lossy(&self.bytes[span.range()]),
            Value::Int(number) => number.to_string().into(),
            Value::Bool(truth) => if truth { "True" } else { "False" }.into(),
            Value::None => "None".into(),
            Value::Float(number) => spell_float(number).into(),
            _ => format!("b'{}'", self.binary(key)?.decode()?.escape_ascii()).into(),
        })
    }

    /// The data of a `bytes` or `bytearray`, or of a string of Python 2.
    pub fn binary(&self, value: Value) -> Option<Binary<'a>> {
        if let Value::Bytes(span) | Value::Text(span) = value {
            return Some(Binary { stored: &self.bytes[span.range()], is_encoded: false });
        }
        // Protocol 2 has no bytes, but a call that encodes text as Latin-1.
        let call = self.object(value)?;
        let stored = match (self.global(call.maker)?, self.tuple(call.arguments)?) {
            ((b"_codecs", b"encode"), &[text, _]) => self.text(text)?,
            ((b"__builtin__" | b"builtins", b"bytes"), []) => &[],
            _ => return None,
        };
        Some(Binary { stored, is_encoded: true })
    }

    /// What tells a container or an object from all others. No other value has one.
    pub fn identity(&self, value: Value) -> Option<Identity> {
        match value {
            Value::Object(index) => Some(Identity::Object(index as u32)),
            Value::Tuple(span) if span.start < span.end => Some(Identity::Tuple(span.start)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Identity {
    Object(u32),
    Tuple(u32),
}

/// Bytes as a pickle holds them.
#[derive(Clone, Copy, Default)]
pub(super) struct Binary<'a> {
    pub stored: &'a [u8],
    /// Whether each byte is stored as a character.
    is_encoded: bool,
}

impl Binary<'_> {
    /// They are no longer than what is stored.
    pub fn decode(self) -> Option<Vec<u8>> {
        if !self.is_encoded {
            return Some(self.stored.to_vec());
        }
        let mut bytes = Vec::with_capacity(self.stored.len());
        for character in str::from_utf8(self.stored).ok()?.chars() {
            bytes.push(character.try_into().ok()?);
        }
        Some(bytes)
    }
}

/// Rust changes to an exponent where Python does, but gives it neither a sign nor two digits.
fn spell_float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
