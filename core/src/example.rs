//! The hidden start of the examples in this crate's documentation, which run on the `spinwire` crate.

/// Gives a `worker`, a `peer` that leads back to it, and some `patience`.
macro_rules! connected {
    () => {
        "# use std::time::Duration;
# use spinwire::*;
# let (mut worker, patience) = (Worker::new()?, Duration::from_secs(60));
# let address = worker.address();
# let peer = worker.connect(&address)?;
# let connecting = worker.flush(peer)?;
# worker.wait_for(&mut Hold, connecting, patience)?.checked()?;"
    };
}
