//! The virtual machine, driven by raw ioctls and packets. Each test of a rule breaks it and
//! expects the rule's name; the tests of correct sequences expect no report.
#![cfg(feature = "sim")]

mod aql;
mod bad_machines;
mod chips;
mod client;
mod compute;
mod copy;
mod dispatch;
mod events;
mod files;
mod hazards;
mod host;
mod memory;
mod mutations;
mod observers;
mod opening;
mod queues;
mod rejections;
mod rings;
mod shuffle;
