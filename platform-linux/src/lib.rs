//! Thin safe wrappers of what Linux offers Spinwire. No protocol logic lives here.
