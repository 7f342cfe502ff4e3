//! The caller's surroundings, which a front end passes to each action.

use crate::output::Console;
use crate::secret::SecretInput;
use crate::trust::TrustStore;

/// How an action talks to the user, gets secrets, and judges keys. The default is that of a plain command.
#[derive(Clone, Default)]
pub struct Context {
    pub console: Console,
    pub input: SecretInput,
    pub trust: TrustStore,
}
