//! JSON objects with their order and their repeated keys, which a map would lose.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::error::{self, quote};
use super::{limits, memory};

/// Safetensors keeps this key for its writer's notes.
const NOTES: &str = "__metadata__";

/// Checks that there is memory to parse `text`, and for `bytes_per_value` for each of its values.
pub(super) fn require_room(text: &str, bytes_per_value: usize) -> error::Result<()> {
    let values = text.bytes().filter(|&byte| byte == b',').count() + 1;
    memory::require(3 * text.len() + values * bytes_per_value)
}

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object whose keys are the names of tensors. It stops growing just past their limit.
pub(super) struct ByTensor<'a, T>(pub Vec<(Cow<'a, str>, T)>);

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for ByTensor<'a, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(PhantomData))
    }
}

struct Members<'a, T>(PhantomData<ByTensor<'a, T>>);

impl<'de: 'a, 'a, T: Deserialize<'de>> Visitor<'de> for Members<'a, T> {
    type Value = ByTensor<'a, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a member for each tensor")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(Text(name)) = map.next_key()? {
            if name == NOTES || members.len() as u64 > limits::TENSORS.most {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let about = |error| de::Error::custom(format_args!("{}: {error}", quote(&name)));
            let value = map.next_value().map_err(about)?;
            members.push((name, value));
        }
        Ok(ByTensor(members))
    }
}
