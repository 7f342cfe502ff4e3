//! What plugins and protected identity files ask of a person.

use std::sync::Arc;

use age::secrecy::SecretString;
use zeroize::Zeroizing;

/// Talks to the user. Every text is a plugin's, and may hold any character.
pub trait PluginUi: Send + Sync {
    /// Shows a message, such as one that asks for a touch.
    fn tell(&self, message: &str);
    /// Gives `None` if nobody can be asked.
    fn confirm(&self, question: &str, yes: &str, no: Option<&str>) -> Option<bool>;
    /// Asks for a line that is no secret.
    fn ask(&self, prompt: &str) -> Option<String>;
    /// Asks for a PIN or a passphrase.
    fn ask_secret(&self, prompt: &str) -> Option<Zeroizing<String>>;
}

/// A [`PluginUi`] as age takes it.
#[derive(Clone)]
pub(crate) struct AgeCallbacks(pub(crate) Arc<dyn PluginUi>);

impl age::Callbacks for AgeCallbacks {
    fn display_message(&self, message: &str) {
        self.0.tell(message);
    }

    fn confirm(&self, message: &str, yes: &str, no: Option<&str>) -> Option<bool> {
        self.0.confirm(message, yes, no)
    }

    fn request_public_string(&self, description: &str) -> Option<String> {
        self.0.ask(description)
    }

    fn request_passphrase(&self, description: &str) -> Option<SecretString> {
        self.0.ask_secret(description).map(|secret| secret.as_str().into())
    }
}
