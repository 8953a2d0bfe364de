//! What holds for any bytes at all. The fuzz target includes this file too.

use hcq::code_object::{KernelInfo, inspect};
use hcq::internal::loader::{CodeObject, launch_info, offset_of};

/// Reads `bytes` in every way, and returns whether they loaded.
pub fn check(bytes: &[u8]) -> bool {
    let inventory = inspect(bytes);
    let object = match CodeObject::parse(bytes, "gfx1100") {
        Ok(object) => object,
        Err(error) => {
            assert!(!error.to_string().is_empty());
            return false;
        }
    };
    let size = object.image_bytes() as u64;
    assert!(size.is_multiple_of(4096) && size <= (1 << 30) + 3 * 4096);
    assert!(object.alignment().is_power_of_two() && (4096..=2 << 20).contains(&object.alignment()));
    assert_eq!(object.link(0x7f00_0000_0000).unwrap().len() as u64, size);
    object.kernels().iter().for_each(|kernel| check_kernel(kernel, size));
    assert!(object.kernel("no such kernel").is_err_and(|error| !error.to_string().is_empty()));

    let listed = inventory.unwrap().entries.into_iter().filter_map(|entry| entry.contents.ok());
    for global in listed.flat_map(|contents| contents.globals) {
        if let Ok(global) = object.global(&global.name) {
            assert!(offset_of(global) + global.bytes <= size);
        }
    }
    true
}

fn check_kernel(kernel: &KernelInfo, image_bytes: u64) {
    assert!(
        launch_info(kernel).entry_offset.is_multiple_of(256)
            && launch_info(kernel).entry_offset + 4096 < image_bytes
    );
    assert!(launch_info(kernel).descriptor_offset + 64 <= image_bytes);
    assert!(kernel.lds_bytes <= 65536 && kernel.kernarg_bytes <= 65536);
    assert!(
        launch_info(kernel).kernarg_align.is_power_of_two()
            && launch_info(kernel).kernarg_align >= 16
    );
    assert!((1..=1024).contains(&kernel.max_group_size));
    let explicit = kernel.args.iter().flatten().map(|arg| arg.offset + arg.bytes);
    let hidden = launch_info(kernel).hidden_args.iter().map(|arg| arg.offset + arg.size);
    assert!(explicit.chain(hidden).all(|end| end <= kernel.kernarg_bytes));
}
