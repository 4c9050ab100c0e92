//! Topics, through shared memory and through datagrams on loopback.

mod chaos;
mod endings;
mod eviction;
mod lan;
mod rig;
mod rules;
mod sleeping;
mod surroundings;
