//! C's pointers, checked as far as they can be.
//!
//! Each function here is unsafe for the same reason: a pointer that is not null must point to what
//! hcq.h says, for as long as the call lasts.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::status::{Result, invalid};

pub fn non_null<T>(pointer: *const T, what: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| invalid(format!("{what} is null")))
}

/// Where a result goes. Take it before the work, so that a null pointer changes nothing.
pub unsafe fn output<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: see the top of the file.
    Ok(unsafe { non_null(pointer, "the pointer for the result")?.cast().as_mut() })
}

/// An array, which may be null if it is empty.
pub fn array<T>(start: *const T, count: usize, what: &str) -> Result<NonNull<[T]>> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("{what} cannot have a length of {count}")));
    }
    let start = if count == 0 { NonNull::dangling() } else { non_null(start, what)? };
    Ok(NonNull::slice_from_raw_parts(start, count))
}

pub unsafe fn slice<'a, T>(start: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    // SAFETY: see the top of the file.
    Ok(unsafe { array(start, count, what)?.as_ref() })
}

pub unsafe fn c_str<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    // SAFETY: see the top of the file.
    Ok(unsafe { CStr::from_ptr(non_null(start, what)?.as_ptr()) })
}

pub unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: see the top of the file.
    unsafe { c_str(start, what) }?.to_str().map_err(|_| invalid(format!("{what} is not UTF-8")))
}

/// The `size` that opens one of the caller's structures. A newer header's may be larger than `T`.
unsafe fn size_of_callers<T>(structure: *const T, what: &str) -> Result<usize> {
    // SAFETY: see the top of the file.
    let size = unsafe { non_null(structure, what)?.cast::<usize>().read() };
    if size < size_of::<T>() || !size.is_multiple_of(align_of::<T>()) {
        return Err(invalid(format!("the `size` of {what} is {size}; set it to its sizeof")));
    }
    Ok(size)
}

/// Fields that this version does not know must be zero, or their meaning would be lost in silence.
pub unsafe fn structure<'a, T>(pointer: *const T, what: &str) -> Result<&'a T> {
    // SAFETY: see the top of the file.
    unsafe {
        let unknown = size_of_callers(pointer, what)? - size_of::<T>();
        if slice(pointer.add(1).cast::<u8>(), unknown, what)?.iter().any(|&byte| byte != 0) {
            return Err(invalid(format!("{what} sets a field that this version of hcq lacks")));
        }
        Ok(&*pointer)
    }
}

/// One element of an array of structures, whose first tells the size of each.
pub unsafe fn element<'a, T>(first: *const T, index: usize, what: &str) -> Result<&'a T> {
    // SAFETY: see the top of the file.
    unsafe { structure(first.byte_add(index * size_of_callers(first, what)?), what) }
}

/// Fills one of the caller's structures with what `make` gives for its size.
pub unsafe fn fill<T>(pointer: *mut T, make: impl FnOnce(usize) -> Result<T>) -> Result {
    // SAFETY: see the top of the file.
    unsafe { pointer.write(make(size_of_callers(pointer, "the structure to fill")?)?) };
    Ok(())
}
