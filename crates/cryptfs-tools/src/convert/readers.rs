//! Reading both halves of an unfinished move.

use wrapfs::StoredName;

use super::Kind;
use super::sides::{is_housekeeping, is_own};
use crate::copy::tree::{Company, Form, Seen, Tree};
use crate::copy::{Error, Reader};
use cryptfs_volume::gocryptfs::is_reserved;
use cryptfs_volume::{Key, Location};

/// A reader for each side, the source first: its folders have their true modes, and a file that is moved
/// meanwhile is then found on the other side. `keys` are those of the sides that have one, in that order.
pub fn readers(location: &Location, kind: Kind, keys: &[Key]) -> Result<Vec<Reader>, Error> {
    let has_clear_side = matches!(kind, Kind::Encrypt | Kind::Decrypt);
    let sealed = |key: &Key| {
        let tree = Tree::open(location.dir(), Some(key))?;
        let is_other = |form: &Form| matches!(form, Form::Native(_)) && *form != tree.form;
        let others = Vec::from_iter(keys.iter().map(|key| Form::of(Some(key))).filter(is_other));
        Ok::<_, Error>(Tree {
            company: if has_clear_side { Company::ClearFiles } else { Company::Keys },
            recovers_in_root: !has_clear_side,
            is_outside: Box::new(move |name| is_own(name) || others.iter().any(|form| form.claims(name))),
            ..tree
        })
    };
    let mut trees = keys.iter().map(sealed).collect::<Result<Vec<_>, _>>()?;
    if let (true, [key]) = (has_clear_side, keys) {
        let clear = clear_side(kind, sealed(key)?.read_only())?;
        trees.insert(usize::from(kind == Kind::Decrypt), clear);
    }
    Ok(trees.into_iter().map(Reader::of_tree).collect())
}

/// All in the root that is neither the volume's own nor on the `sealed` side.
fn clear_side(kind: Kind, sealed: Tree) -> Result<Tree, Error> {
    let clear = Tree::open(&sealed.path, None)?;
    let is_sealed = move |name: &[u8]| match sealed.form {
        Form::Native(_) => sealed.form.claims(name),
        // Clear names can have the shape of encrypted ones. The other reader reports an error.
        _ => {
            let seen = StoredName::new(name).and_then(|name| sealed.see(&sealed.root, &name));
            is_reserved(&crate::disk::to_name(name)) || matches!(seen, Ok(Seen::Entry(_)))
        }
    };
    // What `decrypt` has written can have a sync tool's name, and `encrypt` leaves such entries where they are.
    let stays =
        move |name: &[u8]| if kind == Kind::Encrypt { is_housekeeping(name) } else { name == b"lost+found" };
    Ok(Tree { is_outside: Box::new(move |name| is_own(name) || stays(name) || is_sealed(name)), ..clear })
}
