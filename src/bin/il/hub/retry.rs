//! When to try again, and how long to wait first.

use std::thread;
use std::time::Duration;

use super::{HubError, Result};

pub const MAX_RETRIES: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct Backoff {
    first_pause: Duration,
    retries: u32,
}

impl Backoff {
    pub fn new(first_pause: Duration) -> Self {
        Self { first_pause, retries: 0 }
    }

    /// Sleeps if `error` is worth another try, and gives it back if not.
    pub fn wait(&mut self, error: HubError) -> Result<()> {
        let pause = match error {
            _ if self.retries == MAX_RETRIES => return Err(error),
            HubError::Busy { retry_after: Some(pause), .. } => pause,
            HubError::Busy { .. } | HubError::Interrupted { .. } => self.first_pause * (1 << self.retries),
            _ => return Err(error),
        };
        if pause > MAX_PAUSE {
            return Err(error);
        }
        self.retries += 1;
        thread::sleep(pause);
        Ok(())
    }

    pub fn reset(&mut self) {
        self.retries = 0;
    }
}
