//! The API key, which is kept out of child processes and messages.

use std::sync::OnceLock;

use gpu_core::{Error, Result, vars};
use gpu_host::env;

static WITHDRAWN: OnceLock<Option<String>> = OnceLock::new();

/// Moves the key from the environment into memory, so that no child process inherits it.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn withdraw_key() {
    WITHDRAWN.get_or_init(|| env::text(vars::RUNPOD_KEY));
    // SAFETY: the caller promises that there is no other thread.
    unsafe { std::env::remove_var(vars::RUNPOD_KEY) };
}

/// It has no `Debug` or `Display`, so that it cannot be printed by accident.
pub struct ApiKey(pub(crate) String);

impl ApiKey {
    /// The key that [`withdraw_key`] found.
    pub fn from_env() -> Result<Self> {
        Self::parse(WITHDRAWN.get().and_then(Option::as_deref))
    }

    fn parse(text: Option<&str>) -> Result<Self> {
        let name = vars::RUNPOD_KEY;
        let text = text.ok_or_else(|| {
            Error::input(format!("{name} is not set"))
                .hint("set it to a key from RunPod's console; in CI, add it as a secret")
        })?;
        if !text.chars().all(|c| c.is_ascii_graphic() && !"\"'".contains(c)) {
            return Err(Error::input(format!("{name} has a space, a quote or a stray character"))
                .hint("set it to the key alone"));
        }
        Ok(Self(text.to_owned()))
    }

    pub fn is_in(&self, text: &str) -> bool {
        text.contains(&self.0)
    }

    /// A server or a proxy may repeat the request in its answer.
    pub(crate) fn hide_in(&self, text: &str) -> String {
        text.replace(&self.0, "***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_badly_pasted_key_is_refused_without_being_shown() {
        for text in ["\"rpa_secret\"", "Bearer rpa_secret", "\u{feff}rpa_secret"] {
            let error = ApiKey::parse(Some(text)).err().unwrap().to_string();
            assert!(error.contains("stray character") && !error.contains("rpa_"), "{error}");
        }
    }
}
