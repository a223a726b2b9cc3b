//! Which sources are compiled with line numbers.

use std::{collections::BTreeSet, fmt};

use crate::join;

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum LineInfo {
    #[default]
    Nowhere,
    /// In the modules of these sources, each spelled as its package spells it.
    Sources(BTreeSet<String>),
    Everywhere,
}

impl LineInfo {
    /// Reads what `Display` gives for [`Self::Sources`].
    pub fn parse_list(list: &str) -> Self {
        Self::Sources(list.lines().map(str::to_owned).collect())
    }

    pub fn covers(&self, source: &str) -> bool {
        match self {
            Self::Nowhere => false,
            Self::Sources(sources) => sources.contains(source),
            Self::Everywhere => true,
        }
    }
}

impl fmt::Display for LineInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nowhere => Ok(()),
            Self::Sources(sources) => f.write_str(&join(sources, "\n")),
            Self::Everywhere => f.write_str("1"),
        }
    }
}
