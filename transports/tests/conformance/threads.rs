//! How other threads reach a worker.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use spinwire::conformance::deadline::Deadline;
use spinwire::*;

use crate::workers::{assert_goes_on, builder, looped, until};

const THREADS: usize = 3;
const EACH: u64 = 1000;

/// Posts through a queue of four, to a worker that calls `idle` until it has run everything.
fn posts_run_once_in_each_threads_order(builder: Builder, idle: fn(&mut Worker) -> usize) {
    let mut worker = builder.posts(4).build().unwrap();
    let counts = Arc::new([const { AtomicU64::new(0) }; THREADS]);
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (poster, counts) = (worker.poster(), &counts);
            scope.spawn(move || {
                let mut deadline = Deadline::default();
                for number in 0..EACH {
                    let counts = Arc::clone(counts);
                    let mut work = move |_: &mut Context| {
                        assert_eq!(counts[thread].fetch_add(1, SeqCst), number)
                    };
                    while let Err(unposted) = poster.post(work) {
                        assert_eq!(unposted.error, Error::Full);
                        work = unposted.work;
                        deadline.turn(0);
                    }
                }
            });
        }
        let mut deadline = Deadline::default();
        while counts.iter().any(|count| count.load(SeqCst) < EACH) {
            deadline.turn(idle(&mut worker));
        }
    });
    assert_eq!(Arc::strong_count(&counts), 1);
}

#[test]
fn posts_reach_a_polling_worker() {
    posts_run_once_in_each_threads_order(builder(), |worker| worker.progress(&mut Hold));
}

#[test]
fn posts_wake_a_sleeping_worker() {
    posts_run_once_in_each_threads_order(builder().may_sleep(true), |worker| {
        assert!(worker.wait(&mut Hold, Deadline::USUAL), "a post did not wake the worker");
        1
    });
}

#[test]
fn posted_work_uses_the_worker_and_its_panic_loses_no_other() {
    let (mut worker, own) = looped(builder());
    let poster = worker.poster();
    poster.post(|_| std::panic::resume_unwind(Box::new(()))).unwrap();
    poster.post(move |cx| cx.try_send_tagged(own, 1, b"posted").unwrap()).unwrap();
    let pass = std::panic::AssertUnwindSafe(|| worker.progress(&mut Hold));
    assert!(std::panic::catch_unwind(pass).is_err());
    until(&mut [&mut worker], |worker| worker.probe(1).unwrap().is_some_and(|it| it.len == 6));
    assert_goes_on(&mut worker, own);
}

#[test]
fn work_for_a_dropped_worker_is_dropped_and_never_run() {
    let (mut worker, captured) = (builder().build().unwrap(), Arc::new(()));
    let (poster, held) = (worker.poster(), Arc::clone(&captured));
    poster.post(move |_| unreachable!("{held:?}")).unwrap();
    drop(worker);
    assert_eq!(poster.post(|_| unreachable!()).unwrap_err().error, Error::Closed);
    drop(poster);
    assert_eq!(Arc::strong_count(&captured), 1);
}

#[test]
fn signals_coalesce_and_one_before_the_wait_counts() {
    for may_sleep in [false, true] {
        let mut worker = builder().may_sleep(may_sleep).build().unwrap();
        (0..5).for_each(|_| worker.waker().wake());
        worker.progress(&mut Hold);
        assert!(worker.wait(&mut Hold, Deadline::USUAL));
        assert!(!worker.wait(&mut Hold, Duration::from_millis(5)));
    }
}

#[test]
fn signal_makes_arming_fail_once() {
    let mut worker = builder().may_sleep(true).build().unwrap();
    worker.waker().wake();
    assert_eq!([worker.arm(), worker.arm()], [Ok(false), Ok(true)]);
}

#[test]
fn no_signal_is_lost_while_the_worker_falls_asleep() {
    let mut worker = builder().may_sleep(true).build().unwrap();
    let (waker, (ask, asked)) = (worker.waker(), mpsc::channel::<()>());
    let signaller = thread::spawn(move || asked.iter().for_each(|()| waker.wake()));
    for round in 0..2000 {
        ask.send(()).unwrap();
        (0..round % 50 * 20).for_each(|_| std::hint::spin_loop());
        assert!(worker.wait(&mut Hold, Deadline::USUAL), "signal {round} was lost");
    }
    drop(ask);
    signaller.join().unwrap();
}

#[test]
fn threads_that_share_a_worker_each_get_their_own_messages() {
    let (worker, own) = looped(builder());
    let shared = SharedWorker::new(worker);
    assert!(shared.try_lock().is_some_and(|_held| shared.try_lock().is_none()));
    let exchange = |tag: u64| {
        let mut deadline = Deadline::default();
        for number in 0..100u64 {
            let receive = shared.lock().recv_tagged(tag, Buffer::zeroed(8));
            let Ok(Posted::Pending(receive)) = receive else { panic!("{receive:?}") };
            shared.lock().try_send_tagged(own, tag, &number.to_ne_bytes()).unwrap();
            let received = loop {
                if let Some(received) = shared.lock().test(receive).unwrap() {
                    break received;
                }
                let work = shared.lock().progress(&mut Hold);
                deadline.turn(work);
            };
            assert_eq!(received.data(), number.to_ne_bytes());
        }
    };
    thread::scope(|scope| {
        (0..THREADS as u64).for_each(|tag| drop(scope.spawn(move || exchange(tag))))
    });
}
