//! The one resumable move behind `encrypt`, `decrypt`, `rekey` and the migration from gocryptfs.
//!
//! Both trees lie in the volume's folder at once, and their names keep them apart. Nothing records which files have
//! moved: an original that is still there has not. The [`MoveMarker`] holds only what the folder does not show.
//!
//! The steps are [`MoveMarker::take`], [`PlannedMove::plan`], [`PlannedMove::begin`], writing the new header, and
//! [`PlannedMove::finish`]. Those of the way back are [`move_back`], putting the old header back, and [`conclude_undo`].

mod leftovers;
mod marker;
mod permissions;
mod planned_move;
mod preflight;
mod recovered;
mod request;
mod trees;
mod undo;
mod written;

pub use cryptfs_format::marker::{MarkerHead, MoveKind, Phase};

pub use self::marker::MoveMarker;
pub use self::planned_move::{MoveOutcome, PlannedMove, conclude};
pub use self::request::MoveRequest;
pub use self::undo::{conclude_undo, is_past_undoing, move_back};
