//! What every request goes through: the pace, the meter, admission, and the log.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fuser::INodeNo;

use super::background::notify;
use super::convert;
use super::gate::Asker;
use super::listings::Cursor;
use super::meter::Kind;
use super::pace::Weight;
use super::reply::Reply;
use super::server::Server;
use crate::Layer;
use crate::tree::{Access, Notice, Tree};

/// After a request that took this long, others do not wait behind the next of its kind.
const SLOW: Duration = Duration::from_micros(500);

impl<L: Layer> Server<L> {
    /// `handle` must reply or hand the request on, and not panic.
    pub(super) fn serve(&self, kind: Kind, weight: Weight, handle: impl FnOnce()) {
        let weight = if self.meter.latest(kind) > SLOW { Weight::Heavy } else { weight };
        self.pace.serve(weight, || {
            self.meter.timing(kind, handle);
            if kind.is_change() {
                self.syncer.note_change();
            }
        });
    }

    pub(super) fn answer<T>(
        &self,
        kind: Kind,
        node: INodeNo,
        asker: Asker<'_>,
        reply: impl Reply<T>,
        operation: impl FnOnce() -> io::Result<T>,
    ) {
        let is_change = matches!(asker, Asker::Caller(_, Access::Write));
        let operation = || {
            if is_change { self.lower_path.check_sampled().and_then(|()| operation()) } else { operation() }
        };
        self.answer_always(kind, node, reply, || self.admitted(asker, operation));
    }

    pub(super) fn answer_listing<R: Reply<()>>(
        &self,
        at: Cursor,
        asker: Asker<'_>,
        mut reply: R,
        fill: impl FnOnce(&mut R) -> io::Result<()>,
    ) {
        self.serve(Kind::Readdir, Weight::Light, || {
            if at.offset == 0
                && self.tree.may_have_outdated_part(at.folder)
                && let Some(kernel) = self.kernel.get()
            {
                // Unlike a file's, a folder's pages are not locked while a request about them is open.
                notify(kernel, Notice::Contents(at.folder));
            }
            let result =
                attempt(&self.tree, INodeNo(at.folder.0), || self.admitted(asker, || fill(&mut reply)));
            reply.send(result);
        });
    }

    /// For the requests that tidy up, store what programs have written already, or check for themselves.
    pub(super) fn answer_always<T>(
        &self,
        kind: Kind,
        node: INodeNo,
        reply: impl Reply<T>,
        operation: impl FnOnce() -> io::Result<T>,
    ) {
        self.serve(kind, Weight::Light, || {
            let result = attempt(&self.tree, node, operation);
            if result.as_ref().is_err_and(|errno| errno.code() == libc::ESTALE) {
                self.tree.expect_retry();
            }
            reply.send(result);
        });
    }
}

/// Runs an operation on `node`, and turns its failure or panic into an errno. This is the one
/// place that logs errors, and it logs no names. What a layer logs is within the span too.
pub(super) fn attempt<L: Layer, T>(
    tree: &Tree<L>,
    node: INodeNo,
    operation: impl FnOnce() -> io::Result<T>,
) -> Result<T, fuser::Errno> {
    let _span = tracing::error_span!("request", inode = tree.inode_number(convert::id(node))).entered();
    let result = catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|_| Err(io::Error::other("panic")));
    result.map_err(|error| match error.raw_os_error() {
        // The kernel would never send the operation again, and take some for done.
        Some(libc::ENOSYS) => fuser::Errno::EOPNOTSUPP,
        Some(errno) if errno != libc::EIO => fuser::Errno::from_i32(errno),
        _ => {
            tracing::error!("{error}");
            fuser::Errno::EIO
        }
    })
}
