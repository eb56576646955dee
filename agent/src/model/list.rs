//! Serializes a map or a set as a list, because JSON's keys can only be strings.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<'a, C, S: Serializer>(collection: &'a C, serializer: S) -> Result<S::Ok, S::Error>
where
    &'a C: IntoIterator<Item: Serialize>,
{
    serializer.collect_seq(collection)
}

pub fn deserialize<'de, C, D: Deserializer<'de>>(deserializer: D) -> Result<C, D::Error>
where
    C: IntoIterator<Item: Deserialize<'de>> + FromIterator<C::Item>,
{
    Ok(Vec::<C::Item>::deserialize(deserializer)?.into_iter().collect())
}
