//! Why a command failed, as the one line that the user reads.

use std::fmt;

use spinwire_linux::Error as SystemError;

/// Boxed, so that a result in a measured loop fits a register.
#[derive(Debug)]
#[allow(clippy::box_collection)]
pub struct Failure(Box<String>);

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(Box::new(reason.to_string()))
    }

    /// For `map_err`: says what could not be done.
    pub fn cannot<E: fmt::Display>(action: impl fmt::Display) -> impl Fn(E) -> Self {
        move |cause| Self::new(format_args!("cannot {action}: {cause}"))
    }

    pub fn system(error: SystemError) -> Self {
        let cause = std::io::Error::from_raw_os_error(error.errno().raw_os_error());
        match error {
            SystemError::System { action, .. } => Self::cannot(action)(cause),
            SystemError::Memory { .. } => Self::new(cause),
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    #[cold]
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
