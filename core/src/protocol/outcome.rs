//! What a protocol answers when a request or a reply has had its turn.

use crate::state::RequestEntry;
use crate::types::{Error, Refusal};

pub(crate) type Outcome = Result<Step, Blocked>;

/// What a step achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// It was the last.
    Finished,
    Again,
    /// It waits for the peer's copy, and lets those behind it go first.
    Yield,
    /// It keeps its place, and is tried again once the next pass has read its frames.
    Pause,
}

impl Step {
    /// The outcome of a step that moved part of a request's data.
    pub fn after_moving(request: &RequestEntry) -> Self {
        if request.remaining().is_empty() { Self::Finished } else { Self::Again }
    }
}

/// Why a step did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blocked {
    Refused(Refusal),
    /// Whatever it waits for will wake it.
    Wait,
    Failed(Error),
}

impl From<Refusal> for Blocked {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Blocked {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
