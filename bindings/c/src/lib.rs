//! hcq for C and C++. include/hcq.h is generated from these files, and opens with the rules that
//! every function here follows.

#![allow(non_camel_case_types, reason = "these are the names that C sees")]
#![allow(clippy::missing_safety_doc, reason = "the top of hcq.h has the one contract of them all")]

// The header follows this order.
mod status;

mod handle;
mod pointer;

mod device;

mod buffer;
mod kernel;
mod list;
mod queue;
mod signal;

mod checkpoint;
