//! Sets how the shared library is linked.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libhcq.so.0");
    // KFD keeps a process's state until it ends (K9), and so hcq keeps threads and a signal handler.
    // Their code must therefore outlast `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
