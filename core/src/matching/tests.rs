use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::memory::Arena;

#[derive(Clone, Debug)]
enum Step {
    Receive(Pattern),
    Arrive(u64, u32),
    Cancel(usize),
}

/// More classes than either side indexes, and runs long enough to fill both.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    let mask = prop_oneof![Just(u64::MAX), 24..32u64, 0..32u64];
    let source = prop_oneof![Just(NONE), 0..3u32];
    let receive = (0..32u64, mask, source)
        .prop_map(|(tag, mask, source)| Step::Receive(Pattern { tag, mask, source }));
    let arrive = (0..32u64, 0..3u32).prop_map(|(tag, source)| Step::Arrive(tag, source));
    let run = prop_oneof![
        prop::collection::vec(receive.clone(), 0..150),
        prop::collection::vec(arrive.clone(), 0..150),
        prop::collection::vec(
            prop_oneof![receive, arrive, any::<usize>().prop_map(Step::Cancel)],
            0..40
        ),
    ];
    prop::collection::vec(run, 0..8).prop_map(|runs| runs.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn matching_agrees_with_a_plain_list(steps in steps(), salt: u64) {
        let mut receives = Receives::new(&mut Arena::leaked(Receives::bytes(1, 3)), 1, 3, salt);
        let mut arrivals = UnexpectedQueue::new(&mut Arena::leaked(UnexpectedQueue::bytes(1)), 1, salt);
        let (mut posted, mut arrived) = (Vec::<(u32, Pattern)>::new(), Vec::<(u32, u64, u32)>::new());
        for (id, step) in (0u32..).zip(steps) {
            let room = id as usize + 1;
            receives.grow_to(&mut Arena::leaked(receives.growth_bytes(room)), room);
            arrivals.grow_to(&mut Arena::leaked(arrivals.growth_bytes(room)), room);
            match step {
                Step::Receive(pattern) => {
                    let at = arrived.iter().position(|&(_, tag, source)| pattern.accepts(tag, source));
                    let expected = at.map(|at| arrived.remove(at).0);
                    prop_assert_eq!(arrivals.find(pattern), expected);
                    match expected {
                        Some(message) => arrivals.remove(message),
                        None => {
                            receives.post(id, pattern);
                            posted.push((id, pattern));
                        }
                    }
                }
                Step::Arrive(tag, source) => {
                    let at = posted.iter().position(|(_, pattern)| pattern.accepts(tag, source));
                    prop_assert_eq!(receives.take(tag, source), at.map(|at| posted.remove(at).0));
                    if at.is_none() {
                        arrivals.push(id, tag, source);
                        arrived.push((id, tag, source));
                    }
                }
                Step::Cancel(at) if !posted.is_empty() => receives.cancel(posted.remove(at % posted.len()).0),
                Step::Cancel(_) => {}
            }
            prop_assert_eq!((receives.count(), arrivals.count()), (posted.len(), arrived.len()));
        }
    }
}
