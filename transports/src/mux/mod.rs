//! All the built-in transports behind one `Transport`.

mod member;

#[allow(unused_imports)]
pub(crate) use member::Member;
