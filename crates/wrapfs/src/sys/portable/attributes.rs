//! All storage counts as having no extended attributes. It may have them all the same, so whoever
//! copies or checks files must tell the user that they are left out.

use std::ffi::CStr;
use std::os::fd::BorrowedFd;

use rustix::io::{Errno, Result};

#[derive(Clone, Copy)]
pub struct XattrFlags;

impl XattrFlags {
    pub(crate) fn empty() -> Self {
        Self
    }

    pub(crate) fn from_bits_retain(_: u32) -> Self {
        Self
    }
}

pub fn get(_: BorrowedFd<'_>, _name: &[u8], _value: &mut [u8]) -> Result<usize> {
    Err(Errno::NOTSUP)
}

pub fn list(_: BorrowedFd<'_>, _names: &mut [u8]) -> Result<usize> {
    Err(Errno::NOTSUP)
}

pub(crate) fn set(_: BorrowedFd<'_>, _name: &[u8], _value: &[u8], _: XattrFlags) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn remove(_: BorrowedFd<'_>, _name: &[u8]) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub fn list_len_of_open(_: BorrowedFd<'_>) -> Result<usize> {
    Err(Errno::NOTSUP)
}

pub fn set_on_open(_: BorrowedFd<'_>, _name: &[u8], _value: &[u8]) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub fn remove_from_open(_: BorrowedFd<'_>, _name: &[u8]) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub(crate) fn get_at(_: BorrowedFd<'_>, _entry: &CStr, _name: &CStr, _value: &mut [u8]) -> Result<usize> {
    Err(Errno::NOTSUP)
}
