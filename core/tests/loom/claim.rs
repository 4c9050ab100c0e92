use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::thread;
use spinwire_core::fifo::{Claim, ExposureKey, Shared};
use spinwire_core::transport::Revocation;

use crate::model::{Loom, Plain, Word};

#[test]
fn revoked_memory_is_never_written_and_the_count_is_exact() {
    loom::model(|| {
        let shared = Arc::new((Claim::<Loom>::default(), Plain::<usize>::default()));
        let exposure_key = shared.0.open(ExposureKey::BEFORE_FIRST, true);
        let peer = shared.clone();
        let writer = thread::spawn(move || {
            for chunk in 0..2 {
                peer.0.write(exposure_key, chunk, 1, || {
                    peer.1.set(chunk as usize + 1);
                    true
                });
            }
        });
        if let Revocation::Done { written } = shared.0.revoke(exposure_key) {
            assert_eq!(shared.1.get(), written);
            shared.1.set(9);
            // The old exposure_key must not open the word's next exposure.
            shared.0.open(exposure_key, true);
        }
        writer.join().unwrap();
    });
}

#[test]
fn read_that_overlaps_a_revocation_never_succeeds_with_later_bytes() {
    loom::model(|| {
        let shared = Arc::new((Claim::<Loom>::default(), Word::default()));
        shared.1.store(1, Relaxed);
        let exposure_key = shared.0.open(ExposureKey::BEFORE_FIRST, false);
        let owner = shared.clone();
        let owner = thread::spawn(move || {
            assert_eq!(owner.0.revoke(exposure_key), Revocation::Done { written: 0 });
            owner.1.store(2, Relaxed);
        });
        let mut copied = 0;
        let is_whole = shared.0.read(exposure_key, || {
            copied = shared.1.load(Relaxed);
            true
        });
        assert!(!is_whole || copied == 1);
        owner.join().unwrap();
    });
}
