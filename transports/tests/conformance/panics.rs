//! The program's code, where it is called in the middle of a pass.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spinwire::{Buffer, Completion, Context, Handler, HeapBuffer};
use spinwire_linux::{LocalAddress, LocalSocket};

use crate::workers::{assert_goes_on, builder, finish, looped, until};

#[test]
fn panic_in_holds_loses_no_message_and_no_receive() {
    /// Answers this many times, and then panics.
    struct Fickle(Cell<u32>);
    impl Handler for Fickle {
        fn holds(&self) -> bool {
            self.0.set(self.0.get().checked_sub(1).expect("asked once too often"));
            true
        }
    }
    for answers in 0..3 {
        let (mut worker, own) = looped(builder());
        let receive = worker.recv_tagged(7, Buffer::zeroed(8)).unwrap();
        worker.try_send_tagged(own, 7, b"hello").unwrap();
        let mut handler = Fickle(Cell::new(answers));
        assert!(catch_unwind(AssertUnwindSafe(|| worker.progress(&mut handler))).is_err());
        assert_eq!(finish(&mut worker, receive).data(), b"hello");
    }
}

#[test]
fn completion_may_release_the_endpoint_of_its_frame_and_panic() {
    struct Wrecker;
    impl Handler for Wrecker {
        fn on_completion(&mut self, cx: &mut Context, completion: Completion) {
            cx.release(completion.endpoint.unwrap()).unwrap();
            std::panic::panic_any(completion.data().to_vec());
        }
    }
    let (mut worker, own) = looped(builder());
    let _ = worker.recv_tagged(7, Buffer::zeroed(4096)).unwrap();
    worker.try_send_tagged(own, 7, &[1; 1000]).unwrap();
    worker.try_send_tagged(own, 7, b"behind").unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| worker.progress(&mut Wrecker))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&vec![1_u8; 1000]));

    let address = worker.address();
    let own = worker.connect(&address).unwrap();
    let flush = worker.flush(own).unwrap();
    finish(&mut worker, flush);
    assert_goes_on(&mut worker, own);
}

#[test]
fn panic_in_the_logger_does_not_leave_a_transport() {
    thread_local!(static IS_ARMED: Cell<bool> = const { Cell::new(false) });
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            IS_ARMED.get()
        }

        fn log(&self, _: &log::Record<'_>) {
            assert!(!IS_ARMED.take(), "the log cannot be written");
        }

        fn flush(&self) {}
    }
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Debug);

    let (mut worker, own) = looped(builder());
    let door = format!("spinwire/worker/{}", worker.address().id());
    let stranger = LocalSocket::connect(LocalAddress::Abstract(&door)).unwrap();
    stranger.send(b"no hello", &[]).unwrap();
    IS_ARMED.set(true);
    until(&mut [&mut worker], |_| !IS_ARMED.get());
    assert_goes_on(&mut worker, own);
}
