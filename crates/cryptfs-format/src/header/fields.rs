//! Typed access to the values of a header's table.

use toml::{Table, Value};

use super::{HeaderDamage, HeaderError};
use crate::encoding;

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
