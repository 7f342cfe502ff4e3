//! What shows that an entry is this key's, in the format of gocryptfs. Its names carry no tag, so only contents can.

use std::cell::Cell;
use std::io::Result;

use cryptfs_format::gocryptfs::block::{BLOCK_LEN, BlockCipher, FileId, HEADER_LEN, MAX_STORED_BLOCK_LEN};
use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::gocryptfs::link::LinkCipher;
use cryptfs_format::gocryptfs::name;
use cryptfs_format::gocryptfs::size::BlockIndex;
use cryptfs_format::size::Stored;
use wrapfs::{LowerFile, LowerFolder, StoredName};

use crate::probe::{self, ContentProbe, Ownership};

/// How many entries may be opened within one folder and the folders in it.
const BUDGET: u32 = 32;

pub(super) struct GocryptfsProbe<'a> {
    blocks: &'a BlockCipher,
    links: &'a LinkCipher,
    /// How many blocks at the start of a file are tried.
    depth: u64,
    budget: Cell<u32>,
}

impl<'a> GocryptfsProbe<'a> {
    /// A probe for one entry.
    pub(super) fn new(blocks: &'a BlockCipher, links: &'a LinkCipher, depth: u64) -> Self {
        Self { blocks, links, depth, budget: Cell::new(BUDGET) }
    }
}

impl ContentProbe for GocryptfsProbe<'_> {
    fn file(&self, file: &dyn LowerFile) -> Result<Ownership> {
        let (blocks, layout) = (self.blocks, self.blocks.cipher());
        let mut header = [0; HEADER_LEN];
        let len = file.read_at(&mut header, 0)?;
        match (
            FileId::from_header(&header[..len]),
            BlockIndex::after(layout.clear_size(Stored(file.size()?))),
        ) {
            (None, _) if len > 0 => Ok(Ownership::Foreign),
            (None, _) | (_, BlockIndex::FIRST) => Ok(Ownership::Blank),
            (Some(id), end) => probe::of_units(end.0, self.depth, |index| {
                let (mut stored, mut clear, index) =
                    ([0; MAX_STORED_BLOCK_LEN], [0; BLOCK_LEN], BlockIndex(index));
                let len =
                    file.read_at(&mut stored[..layout.stored_block_len()], layout.stored_start(index).0)?;
                let (stored, clear) = (&stored[..len], &mut clear[..len.saturating_sub(layout.overhead())]);
                // A hole opens with any key.
                Ok(!blocks.is_hole(stored) && blocks.open(id, index, stored, clear).is_ok())
            }),
        }
    }

    fn opens_link(&self, target: &[u8]) -> bool {
        self.links.open(target).is_ok()
    }

    /// A folder with a config is a volume of its own, or someone's copy of this one.
    fn folder(&self, folder: &dyn LowerFolder, children: &[StoredName]) -> Result<Ownership> {
        if folder.contains(&StoredName::new(FILE_NAME)?)? {
            return Ok(Ownership::Foreign);
        }
        let mut found = Ownership::Blank;
        for child in children.iter().filter(|child| may_be_entry(child)) {
            let Some(left) = self.budget.get().checked_sub(1) else { break };
            self.budget.set(left);
            match self.listed_entry(folder, child)? {
                Ownership::Ours => return Ok(Ownership::Ours),
                Ownership::Foreign => found = Ownership::Foreign,
                Ownership::Blank => {}
            }
        }
        Ok(found)
    }
}

/// Whether its name leaves it open that `stored` is an entry, with a damaged name or not.
pub(super) fn may_be_entry(stored: &StoredName) -> bool {
    !name::is_auxiliary(stored.as_bytes()) && !cryptfs_format::name::is_never_an_entry(stored.as_bytes())
}
