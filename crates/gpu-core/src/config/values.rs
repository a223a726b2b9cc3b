//! Config values that people write in more than one way.

use std::{fmt, marker::PhantomData, str::FromStr};

use derive_more::Deref;
use serde::{
    Deserialize, Deserializer,
    de::{
        self, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::{Error, Result};

/// A list, which may be written as its one item.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, Deref)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let expected = "a string or a list";
        match Shorthand::<T, de::IgnoredAny>::read(input, expected)? {
            Shorthand::One(item) => Ok(Self(vec![item])),
            Shorthand::List(items) => Ok(Self(items)),
            Shorthand::Table(_) => Err(de::Error::invalid_type(Unexpected::Map, &expected)),
        }
    }
}

/// A string, a list or a table. serde-untagged would lose the line of an error inside the table.
pub enum Shorthand<Item, Table> {
    One(Item),
    List(Vec<Item>),
    Table(Table),
}

impl<'de, Item: Deserialize<'de>, Table: Deserialize<'de>> Shorthand<Item, Table> {
    pub fn read<D: Deserializer<'de>>(input: D, expected: &'static str) -> Result<Self, D::Error> {
        input.deserialize_any(ShorthandVisitor(expected, PhantomData))
    }
}

struct ShorthandVisitor<Item, Table>(&'static str, PhantomData<(Item, Table)>);

impl<'de, I: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for ShorthandVisitor<I, T> {
    type Value = Shorthand<I, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        I::deserialize(text.into_deserializer()).map(Shorthand::One)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Shorthand::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(Shorthand::Table)
    }
}

/// The value of a macro: `true` defines it as 1, and `false` leaves it undefined.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "a define is a string, a number, true or false")]
pub enum Define {
    Switch(bool),
    Text(String),
}

/// A size such as `512M` or `1.5 GiB`. Units are powers of 1024.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1) {
            0 => write!(f, "{} B", self.0),
            power => {
                write!(f, "{:.1} {}", self.0 as f64 / 1024f64.powi(power as i32), UNITS[power])
            }
        }
    }
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let upper = text.trim().to_ascii_uppercase();
        let number = upper.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let power = match &upper[number.len()..] {
            "" if number == "0" => Some(0),
            unit => UNITS.iter().position(|name| {
                unit.strip_prefix(&name[..1]).is_some_and(|rest| ["", "B", "IB"].contains(&rest))
            }),
        };
        match (number.trim().parse::<f64>(), power) {
            (Ok(number), Some(power)) if number >= 0.0 => {
                Ok(Self((number * 1024f64.powi(power as i32)) as u64))
            }
            _ => Err(Error::input(format!("`{text}` is not a size"))
                .hint("write it with a unit, such as 500M or 4G")),
        }
    }
}

serde_as_text!(ByteSize);
