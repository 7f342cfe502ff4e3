//! Has inotify and fanotify on the view report changes from outside.
//!
//! No FUSE notification raises an event on a directory: since Linux 5.3 not even NOTIFY_DELETE does. Only system calls
//! do. So a thread of the daemon repeats each change with [calls] on its own view, whose requests get [answers] that
//! change nothing.

mod answers;
mod calls;

use std::collections::hash_map::{Entry, HashMap};
use std::io::Result;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub(super) use self::answers::RELAY_HANDLE;
use self::calls::Caller;
use super::state::MountState;
use crate::Layer;
use crate::residue::without_residue;
use crate::sys::thread::spawn;
use crate::tree::OutsideChange;

/// How many changes may wait, and how many make a batch. Further ones are not relayed. inotify's own queue is as long.
const BACKLOG: usize = 16_384;
/// A batch ends after this long without a change, so that a file is usually complete when programs hear of it.
const QUIET_TIME: Duration = Duration::from_millis(50);
/// It also ends after this long.
const BATCH_TIME: Duration = Duration::from_secs(1);
/// The view is busy while the thread is in it. So it stays only this long, and then rests so that an unmount's next try succeeds.
const STAY_TIME: Duration = Duration::from_millis(10);
const REST_TIME: Duration = Duration::from_millis(60);
/// The search for former nodes takes no more than this part of the time.
const SEARCH_SHARE: u32 = 10;

/// Starts the thread, which ends when the result is dropped.
pub(super) fn start<L: Layer>(mount: &Arc<MountState<L>>) -> Result<SyncSender<OutsideChange>> {
    let (mount, (sender, changes)) = (Arc::downgrade(mount), sync_channel(BACKLOG));
    spawn("relay", move || {
        let mut search_time = Duration::ZERO;
        while let Some(batch) = next_batch(&changes, search_time * SEARCH_SHARE) {
            let Some(mount) = mount.upgrade() else { return };
            search_time = without_residue(|| relay(&mount, &batch));
        }
    })?;
    Ok(sender)
}

/// Waits for changes, and gathers them for `at_least` this long. Those of one name are merged.
fn next_batch(changes: &Receiver<OutsideChange>, at_least: Duration) -> Option<Vec<OutsideChange>> {
    let mut next = Some(changes.recv().ok()?);
    let (start, mut batch, mut places) =
        (Instant::now(), Vec::<OutsideChange>::new(), HashMap::<_, usize>::new());
    while let Some(change) = next {
        match places.entry((change.dir, change.name.clone())) {
            Entry::Occupied(at) => {
                let earlier = &mut batch[*at.get()];
                earlier.what = earlier.what.followed_by(change.what);
                for stored in change.stored {
                    if !earlier.stored.contains(&stored) {
                        earlier.stored.push(stored);
                    }
                }
            }
            Entry::Vacant(place) => {
                place.insert(batch.len());
                batch.push(change);
            }
        }
        let has_room = batch.len() < BACKLOG && start.elapsed() < BATCH_TIME.max(at_least);
        let wait = QUIET_TIME.max(at_least.saturating_sub(start.elapsed()));
        next = has_room.then(|| changes.recv_timeout(wait).ok()).flatten();
    }
    Some(batch)
}

/// Returns how long the search for former nodes took.
fn relay<L: Layer>(mount: &MountState<L>, batch: &[OutsideChange]) -> Duration {
    let start = Instant::now();
    let former = mount.tree.former_nodes(batch);
    let search_time = start.elapsed();
    let mut pending = batch.iter().zip(&former).peekable();
    while pending.peek().is_some()
        && let Some(mut caller) = Caller::enter(mount)
    {
        let entered = Instant::now();
        for (change, former) in pending.by_ref() {
            // Most often the entry has changed again, which has an event of its own.
            if let Err(error) = caller.repeat(change, former) {
                tracing::debug!(%error, "could not tell programs of a change from outside");
            }
            if entered.elapsed() > STAY_TIME {
                break;
            }
        }
        drop(caller);
        if pending.peek().is_some() {
            sleep(REST_TIME);
        }
    }
    former.iter().flatten().for_each(|node| mount.tree.forget(node.id, 1));
    search_time
}
