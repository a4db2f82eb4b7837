//! JSON to the spec's serde types, with errors that give their path and a "did you mean".
//!
//! serde's `untagged` and `tag` buffer their input, which loses the path and breaks exact numbers.
//! So enums are plain to serde, and chosen here:
//! - if the variants are renamed "a string", "a list" and so on, by the kind of the value;
//! - otherwise by the string itself, or by the object's `type`.

use std::fmt;

use serde::de::value::{MapDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::Value;

use super::{Shape, admit, budget, too_deep};
use crate::error::{self, Error, cut};

const TAG: &str = "type";

/// Reads `text`, which is as `jsonb` prints it.
pub fn decode<T: DeserializeOwned>(text: &str, shape: &Shape) -> error::Result<T> {
    from_value(&shape.at("spec", parse(text))?, shape)
}

pub fn from_value<T: DeserializeOwned>(value: &Value, shape: &Shape) -> error::Result<T> {
    T::deserialize(Node::new(value, String::new())).map_err(|problem| {
        let path = problem.path.filter(|path| !path.is_empty());
        problem.error.about(&shape.name, path.as_deref().unwrap_or("spec"))
    })
}

pub fn parse(text: &str) -> error::Result<Value> {
    // serde_json would parse the string under such a key as JSON, with its depth limit reset.
    if admit(text)?.contains("{\"$serde_json::private::") {
        return Err(Error::invalid("no key may start with $serde_json"));
    }
    budget::admit_json(text)?;
    serde_json::from_str(text).map_err(|error| match error.to_string() {
        why if why.starts_with("recursion limit") => too_deep(),
        why => Error::invalid(why),
    })
}

#[derive(Debug)]
struct Problem {
    error: Box<Error>,
    /// Set by the innermost node that the problem passes through.
    path: Option<String>,
}

type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    fn unknown(what: &str, word: &str, known: &[&str]) -> Self {
        let error = Error::invalid(format!("unknown {what} \"{}\"", cut(word, 100, "...")))
            .detail(format!("Known here: {}.", known.join(", ")))
            .suggest(word, known.iter().copied());
        Self { error: Box::new(error), path: None }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.error.message)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self { error: Box::new(Error::invalid(why.to_string())), path: None }
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("value", word, known)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format!("\"{key}\" is required"))
    }
}

struct Node<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Node<'a> {
    fn new(value: &'a Value, path: String) -> Self {
        Self { value, path }
    }

    fn member(&self, key: &str, value: &'a Value) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self::new(value, format!("{}{dot}{}", self.path, cut(key, 100, "...")))
    }

    fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "an object",
        }
    }

    fn place<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|mut problem| {
            problem.path.get_or_insert_with(|| self.path.clone());
            problem
        })
    }

    fn must_be<T>(&self, wanted: &str) -> Result<T> {
        let found = match self.value {
            Value::Number(number) => cut(number.as_str(), 40, "..."),
            _ => self.kind().to_owned(),
        };
        self.place(Err(de::Error::custom(format!("it must be {wanted}, not {found}"))))
    }

    fn visit_members<V: Visitor<'a>>(
        &self,
        known: Option<&[&str]>,
        except: Option<&str>,
        visitor: V,
    ) -> Result<V::Value> {
        let Value::Object(members) = self.value else {
            return self.must_be("an object");
        };
        let members = members
            .iter()
            .filter(|(key, _)| Some(key.as_str()) != except)
            .map(|(key, value)| (key.as_str(), self.member(key, value)));
        if let Some(known) = known
            && let Some((key, node)) = members.clone().find(|(key, _)| !known.contains(key))
        {
            return node.place(Err(Problem::unknown("key", key, known)));
        }
        self.place(visitor.visit_map(MapDeserializer::new(members)))
    }
}

impl<'a> IntoDeserializer<'a, Problem> for Node<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> de::Deserializer<'a> for Node<'a> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let result = self.value.deserialize_any(visitor);
        self.place(result.map_err(de::Error::custom))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// Python writes a count that has been through a division as `1000.0`.
    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let count = self.value.as_number().and_then(|number| {
            let text = number.as_str();
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let whole = u64::try_from(whole.parse::<i64>().ok()?).ok()?;
            fraction.bytes().all(|digit| digit == b'0').then_some(whole)
        });
        match count {
            Some(count) => visitor.visit_u64(count),
            None => self.must_be("a whole number from 0 up"),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.value {
            Value::String(text) => visitor.visit_str(text),
            _ => self.must_be("a string"),
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.value {
            Value::Bool(flag) => visitor.visit_bool(*flag),
            _ => self.must_be("true or false"),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let Value::Array(items) = self.value else {
            return self.must_be("a list");
        };
        let item = |(index, item)| Node::new(item, format!("{}[{index}]", self.path));
        let items = items.iter().enumerate().map(item);
        visitor.visit_seq(de::value::SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.visit_members(None, None, visitor)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.visit_members(Some(fields), None, visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let by_kind = variants.iter().all(|variant| variant.contains(' '));
        let name = match self.value {
            _ if by_kind && variants.contains(&self.kind()) => self.kind(),
            _ if by_kind => return self.must_be(&variants.join(" or ")),
            Value::String(name) => name,
            Value::Object(members) => match members.get(TAG) {
                Some(Value::String(name)) => name,
                Some(other) => return self.member(TAG, other).must_be("a string"),
                None => return self.place(Err(de::Error::missing_field(TAG))),
            },
            _ => return self.must_be(&format!("one of {}", variants.join(", "))),
        };
        let variant = Variant {
            name: name.to_ascii_lowercase(),
            node: Node::new(self.value, self.path.clone()),
        };
        self.place(visitor.visit_enum(variant))
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct identifier ignored_any
    }
}

struct Variant<'a> {
    name: String,
    node: Node<'a>,
}

impl<'a> de::EnumAccess<'a> for Variant<'a> {
    type Error = Problem;
    type Variant = Node<'a>;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Node<'a>)> {
        let name = StrDeserializer::<Problem>::new(&self.name);
        Ok((seed.deserialize(name)?, self.node))
    }
}

impl<'a> de::VariantAccess<'a> for Node<'a> {
    type Error = Problem;

    fn unit_variant(self) -> Result<()> {
        match self.value {
            Value::String(_) => Ok(()),
            _ => self.must_be("a string"),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_seq(self, visitor)
    }

    fn struct_variant<V: Visitor<'a>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.visit_members(Some(fields), Some(TAG), visitor)
    }
}
