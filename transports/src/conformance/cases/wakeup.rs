//! Sleeping. A lost wakeup shows as a sleep that lasts until the deadline.

use std::thread;
use std::time::{Duration, Instant};

use spinwire_linux::wait_readable;

use super::frozen::{drain_link, fill_link};
use super::prelude::*;
use crate::conformance::process::ThreadPath;

fn may_sleep(builder: Builder) -> Builder {
    builder.may_sleep(true)
}

fn is_readable<T: Tested>(party: &Party<T>, timeout: Duration) -> bool {
    wait_readable(party.descriptor().unwrap(), Some(timeout))
}

#[track_caller]
fn sleep_for<T: Tested>(party: &mut Party<T>, operation: impl Started) -> Completion {
    let posted = operation.posted().unwrap();
    if let Posted::Pending(request) = posted {
        party.sleep_until(|it| it.log().completions.iter().any(|it| it.request == Some(request)));
    }
    posted.done(party)
}

pub fn both_sides_sleep_between_messages_of_every_length<T: Tested>(stage: Stage<T>) {
    let ping_pong = |party: &mut Party<T>, _| {
        for (turn, len) in
            party.lengths().into_iter().chain([8; 100]).flat_map(|len| [len; 2]).enumerate()
        {
            if turn % 2 == party.rank {
                thread::sleep(Duration::from_micros(turn as u64 * 37 % 150));
                let send = party.post_tagged(1, len);
                sleep_for(party, send);
            } else {
                let receive = party.post_receive(1, len);
                assert_pattern(sleep_for(party, receive).data(), 1, len);
            }
        }
    };
    stage.options(may_sleep).pair(ping_pong, ping_pong);
}

pub fn sleeping_target_serves_remote_operations<T: Tested>(stage: Stage<T>) {
    stage.options(may_sleep).pair(
        |a, peer| {
            for _ in MEMORIES {
                let (key, len) = (a.hear_key(), a.long());
                a.await_sleep();
                let (put, flush) = (a.post_put(&key, 0, pattern(1, len)), a.flush(peer));
                sleep_for(a, flush);
                sleep_for(a, put);
                let get = a.post_get(&key, 0, len);
                assert_pattern(sleep_for(a, get).data(), 1, len);
                let add = a.fetch_atomic(peer, &key, 0, Atomic::Add(1u64));
                sleep_for(a, add);
                a.post_active(1, 0).done(a);
                a.sleep_until(|a| a.log().messages.pop_front().is_some());
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, b.long(), Access::all());
                b.announce_sleep();
                b.sleep_until(|b| b.log().messages.pop_front().is_some());
                let ending = b.deregister(region);
                sleep_for(b, ending);
                b.post_active(1, 0).done(b);
            }
        },
    );
}

pub fn room_to_send_wakes_the_sender<T: Tested>(stage: Stage<T>) {
    stage.options(may_sleep).pair(
        |a, _| {
            let first = a.while_frozen(fill_link);
            let count = first + 2500;
            a.tell(count);
            a.announce_sleep();
            for tag in first..count {
                while a.try_tagged(tag, 32).is_err() {
                    a.log().events.clear();
                    a.sleep_until(|a| {
                        a.log().events.iter().any(|it| it.0.kind == EventKind::Writable)
                    });
                }
            }
        },
        |b, _| {
            b.freeze();
            let (count, sender): (u64, ThreadPath) = (b.hear_still(), b.hear_still());
            sender.await_sleep();
            drain_link(b, count);
        },
    );
}

pub fn connection_close_and_death_wake_the_sleeper<T: Tested>(stage: Stage<T>) {
    const ENDS: [EventKind; 2] = [EventKind::Closed, EventKind::Failed(Error::PeerLost)];
    let has_event = |party: &mut Party<T>| !party.log().events.is_empty();
    stage.options(may_sleep).apart(
        &|a| {
            a.swap_addresses();
            for end in ENDS {
                a.announce_sleep();
                a.sleep_until(has_event);
                let peer = a.accept_peer();
                a.announce_sleep();
                a.sleep_until(has_event);
                a.expect_end(peer, end);
            }
        },
        &|b| {
            let address = b.swap_addresses();
            for end in ENDS {
                b.await_sleep();
                let peer = b.connect_peer(Connect::address(&address));
                b.sleep_until(has_event);
                assert_eq!(b.event(peer), EventKind::Connected);
                b.await_sleep();
                if end == EventKind::Closed {
                    let close = b.close(peer, ample());
                    sleep_for(b, close);
                }
            }
            b.restart();
        },
    );
}

pub fn due_timer_wakes_the_sleeper<T: Tested>(stage: Stage<T>) {
    stage.options(may_sleep).pair(
        |a, peer| {
            a.while_frozen(|a| {
                let (send, close) = (a.post_tagged(1, a.long()), a.close(peer, BRIEF));
                a.sleep_until(|a| a.log().completions.len() == 2);
                assert_eq!([send.status(a), close.status(a)], [Err(Error::Timeout); 2]);
            });
        },
        |b, peer| {
            b.freeze();
            b.expect_end(peer, EventKind::Failed(Error::PeerLost));
        },
    );
}

pub fn arming_fails_while_there_is_work<T: Tested>(stage: Stage<T>) {
    stage.options(may_sleep).pair(
        |a, _| {
            a.log().holds = true;
            a.meet();
            a.until(|a| a.stats().stored_messages.used == 1);
            a.run_briefly();
            assert_eq!(a.arm(), Ok(false));
            a.log().holds = false;
            a.expect_active(1, 8);
            a.until(|a| a.arm().unwrap());
            let receive = a.post_receive(1, 8).pending();
            a.cancel(receive).unwrap();
            assert_eq!(a.arm(), Ok(false));
            receive.end(a);
        },
        |b, _| {
            b.meet();
            b.post_active(1, 8).done(b);
        },
    );
}

pub fn idle_descriptor_stays_quiet_until_a_signal<T: Tested>(stage: Stage<T>) {
    stage.options(may_sleep).pair(
        |a, _| {
            a.post_tagged(1, 8).done(a);
            // A transport's own timers may ring, but not all the time.
            let start = Instant::now();
            a.until(|a| a.arm().unwrap() && !is_readable(a, Duration::from_millis(50)));
            assert!(start.elapsed() < ample() / 4);
            let waker = a.waker();
            thread::spawn(move || waker.wake()).join().unwrap();
            assert!(is_readable(a, Duration::ZERO));
        },
        |b, _| b.expect_tagged(1, 8),
    );
}

pub fn wait_returns_for_a_message_and_otherwise_times_out<T: Tested>(stage: Stage<T>) {
    let wait = |party: &mut Party<T>, timeout| {
        let node = party.node();
        node.worker.wait(&mut node.seen, timeout)
    };
    stage.options(may_sleep).pair(
        |a, _| {
            a.until(|a| !wait(a, BRIEF));
            a.announce_sleep();
            while a.log().messages.is_empty() {
                assert!(wait(a, ample() / 4));
            }
            a.expect_active(1, 8);
        },
        |b, _| {
            b.await_sleep();
            b.post_active(1, 8).done(b);
        },
    );
}
