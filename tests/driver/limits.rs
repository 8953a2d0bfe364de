//! Limits of the process, and the messages that name them.

use std::ptr::NonNull;

use hcq::{Device, Error, Memory};
use memmap2::MmapOptions;

use crate::command::{HCQ, Run, watched};
use crate::common::{Rig, assert_mentions, assert_refused};
use crate::discovery::machine;

#[test]
fn a_call_that_is_told_to_try_again_for_ever_is_given_up() {
    let rig = Rig::new("");
    rig.machine.fail_calls(|name| (name == "CREATE_QUEUE").then_some(libc::EAGAIN));
    assert_refused(rig.gpu.copy_queue(), &["CREATE_QUEUE", "EAGAIN", "ulimit -u"]);
}

/// Whichever call fails once, the next open gives both GPUs, able to signal each other.
#[test]
fn an_open_that_failed_for_a_passing_reason_can_be_tried_again() {
    let mut failed = 0;
    for unlucky in 0.. {
        let (platform, mut calls) = (machine(|_| ()), 0..);
        platform
            .machine()
            .unwrap()
            .fail_calls(move |_| (calls.next() == Some(unlucky)).then_some(libc::EMFILE));
        match platform.open(0) {
            Ok(_) if unlucky > 60 => break,
            Ok(_) => platform.machine().unwrap().fail_calls(|_| None),
            Err(error) => {
                assert_mentions(&error.to_string(), &["ulimit -n"]);
                failed += 1;
            }
        }
        let [first, second] = [0, 1].map(|index| platform.open(index).unwrap());
        let (signal, mut list) = (first.signal(0).unwrap(), second.copy_list());
        list.signal(&signal, 1).unwrap();
        crate::common::run(&mut second.copy_queue().unwrap(), &mut list);
        assert_eq!(signal.value(), 1);
    }
    assert!(failed > 25, "{failed}");
}

#[test]
fn under_a_limit_on_address_space_the_doctor_ends_and_names_it() {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", "ulimit -v 300000; exec \"$0\" doctor --device sim:0", HCQ]);
    let run = Run::of(&mut watched(shell)).ended_with(1);
    assert_mentions(&(run.out + &run.err), &["ulimit -v"]);
}

#[test]
fn out_of_memory_names_the_caller_s_own_request() {
    let rig = Rig::new("");
    rig.machine.fail_calls(|name| (name == "ALLOC_MEMORY_OF_GPU").then_some(libc::ENOMEM));
    assert_refused(rig.gpu.alloc(1, Memory::Device), &["cannot allocate 1 bytes of device memory"]);
    assert_refused(rig.gpu.signal(0), &["for signals"]);
    assert_refused(rig.gpu.timestamp(), &["for timestamps"]);
    assert_refused(rig.gpu.copy_queue(), &["for a queue"]);
}

#[test]
fn a_buffer_of_another_platform_is_called_that() {
    let (ours, theirs) = (Rig::new(""), Rig::new(""));
    let buffer = theirs.gpu.alloc(4, Memory::Host).unwrap();
    assert_refused(
        ours.gpu.copy_list().fill(&buffer, 0),
        &["a buffer of sim:0 of another platform"],
    );
}

#[test]
fn pages_that_cannot_be_imported_are_named_plainly() {
    let mut rig = Rig::new("");
    let import = |gpu: &Device, offset: usize| {
        let pages = MmapOptions::new().len(8192).map_anon().unwrap().make_read_only().unwrap();
        let (start, bytes) =
            (pages.as_ptr().addr() + offset, NonNull::from(&pages[offset..][..4096]));
        // SAFETY: the import is refused.
        let error = unsafe { gpu.import(bytes, pages) }.unwrap_err();
        assert!(matches!(error, Error::Invalid(_)), "{error:?}");
        assert_mentions(&error.to_string(), &[&format!("4096 bytes at {start:#x}")]);
        error.to_string()
    };
    assert_mentions(&import(&rig.gpu, 1), &["both reading and writing", "import_read_only"]);
    rig.expect_report("read-only");
}

#[test]
fn the_limit_on_mappings_is_not_called_a_lack_of_memory() {
    let most: usize =
        std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    // Using up the mappings needs a process without other tests.
    if crate::ran_alone("limits::the_limit_on_mappings") {
        return;
    }
    let rig = Rig::new("");
    // Neighbours with different protections are not merged.
    let one = |index: usize| {
        let page = MmapOptions::new().len(4096).map_anon()?;
        if index.is_multiple_of(2) {
            Ok(page.into())
        } else {
            page.make_read_only().map(memmap2::MmapRaw::from)
        }
    };
    let mut taken = Vec::with_capacity(most + 1);
    taken.extend((0..=most).map_while(|index| one(index).ok()));
    let result = rig.gpu.alloc(1 << 20, Memory::Host);
    drop(taken);
    assert_refused(result, &["vm.max_map_count", "1048576 bytes"]);
}
