//! Tests of what differs between kernels. They run on the host, and on each stock kernel in a guest.
//!
//! `selection.txt` names the tests of other programs that the guests run too.

mod container;
mod fat;
mod first_use;
mod unwatched;
