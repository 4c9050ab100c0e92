//! Sleeping. A lost wakeup shows as a sleep that lasts until the deadline.

use std::thread;
use std::time::{Duration, Instant};

use spinwire_linux::wait_readable;

use super::frozen::{drain_link, fill_link};
use super::prelude::*;

fn sleepy(builder: Builder) -> Builder {
    builder.may_sleep(true)
}

fn is_readable<T: Tested>(party: &Party<T>, timeout: Duration) -> bool {
    wait_readable(party.descriptor().unwrap(), Some(timeout))
}

/// Makes progress only while arming fails, and otherwise sleeps on the descriptor.
#[track_caller]
fn sleep_until<T: Tested>(party: &mut Party<T>, mut holds: impl FnMut(&mut Party<T>) -> bool) {
    while !holds(party) {
        if party.arm().unwrap() {
            // Shorter than a transport's own timers, which would hide the loss.
            assert!(is_readable(party, ample() / 4), "a wakeup was lost");
        }
        party.step();
    }
}

#[track_caller]
fn sleep_for<T: Tested>(party: &mut Party<T>, operation: impl Started) -> Completion {
    let posted = operation.posted().unwrap();
    if let Posted::Pending(request) = posted {
        sleep_until(party, |it| it.log().completions.iter().any(|it| it.request == Some(request)));
    }
    posted.done(party)
}

/// Long enough for the other party to fall asleep.
fn dawdle() {
    thread::sleep(Duration::from_millis(5));
}

pub fn both_sides_sleep_between_messages_of_every_length<T: Tested>(stage: Stage<T>) {
    let volley = |party: &mut Party<T>, _| {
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
    stage.options(sleepy).pair(volley, volley);
}

pub fn sleeping_target_serves_remote_operations<T: Tested>(stage: Stage<T>) {
    stage.options(sleepy).pair(
        |a, peer| {
            for _ in MEMORIES {
                let (key, len) = (a.hear_key(), a.long());
                dawdle();
                let (put, flush) = (a.post_put(&key, 0, pattern(1, len)), a.flush(peer));
                sleep_for(a, flush);
                sleep_for(a, put);
                let get = a.post_get(&key, 0, len);
                assert_pattern(sleep_for(a, get).data(), 1, len);
                let add = a.fetch_atomic(peer, &key, 0, Atomic::Add(1u64));
                sleep_for(a, add);
                a.post_active(1, 0).done(a);
                sleep_until(a, |a| a.log().messages.pop_front().is_some());
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, b.long(), Access::all());
                sleep_until(b, |b| b.log().messages.pop_front().is_some());
                let ending = b.deregister(region);
                sleep_for(b, ending);
                b.post_active(1, 0).done(b);
            }
        },
    );
}

pub fn room_to_send_wakes_the_sender<T: Tested>(stage: Stage<T>) {
    stage.options(sleepy).pair(
        |a, _| {
            let first = a.while_frozen(fill_link);
            let count = first + 2500;
            a.tell(count);
            for tag in first..count {
                while a.try_tagged(tag, 32).is_err() {
                    a.log().events.clear();
                    sleep_until(a, |a| {
                        a.log().events.iter().any(|it| it.0.kind == EventKind::Writable)
                    });
                }
            }
        },
        |b, _| {
            b.freeze();
            dawdle();
            let count = b.hear();
            drain_link(b, count);
        },
    );
}

pub fn connection_close_and_death_wake_the_sleeper<T: Tested>(stage: Stage<T>) {
    const ENDS: [EventKind; 2] = [EventKind::Closed, EventKind::Failed(Error::PeerLost)];
    let has_news = |party: &mut Party<T>| !party.log().events.is_empty();
    stage.options(sleepy).apart(
        &|a| {
            a.swap_addresses();
            for end in ENDS {
                sleep_until(a, has_news);
                let peer = a.answer();
                a.tell("connected");
                sleep_until(a, has_news);
                a.expect_end(peer, end);
            }
        },
        &|b| {
            let address = b.swap_addresses();
            for end in ENDS {
                dawdle();
                let peer = b.dial(Connect::address(&address));
                sleep_until(b, has_news);
                assert_eq!(b.event(peer), EventKind::Connected);
                b.hear::<String>();
                dawdle();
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
    stage.options(sleepy).pair(
        |a, peer| {
            a.while_frozen(|a| {
                let (send, close) = (a.post_tagged(1, a.long()), a.close(peer, BRIEF));
                sleep_until(a, |a| a.log().completions.len() == 2);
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
    stage.options(sleepy).pair(
        |a, _| {
            a.log().holds = true;
            a.meet();
            a.until(|a| a.stats().stored_messages.used == 1);
            a.linger();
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
    stage.options(sleepy).pair(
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
        let side = party.side();
        side.worker.wait(&mut side.log, timeout)
    };
    stage.options(sleepy).pair(
        |a, _| {
            a.until(|a| !wait(a, BRIEF));
            a.tell("send");
            while a.log().messages.is_empty() {
                assert!(wait(a, ample() / 4));
            }
            a.expect_active(1, 8);
        },
        |b, _| {
            b.hear::<String>();
            dawdle();
            b.post_active(1, 8).done(b);
        },
    );
}
