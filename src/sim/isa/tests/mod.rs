//! Tests of the interpreter alone. Their assembly is looked up in encodings/, which
//! tools/assemble_isa_tests.py keeps up to date, so that they run without LLVM.

mod cases;
mod decoding;
mod dispatches;
mod lds_check;
mod machine;
mod matrices;
mod numerics;
mod waits;
