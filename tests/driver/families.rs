//! RDNA4, the chips that only copy, and machines that mix them.

use hcq::doctor::diagnose;
use hcq::sim::{Access, Config};
use hcq::{Error, Grid, Memory, QueueOptions, Route};

use crate::common::{CheckedPlatform, Rig, SUITE, assert_mentions, assert_refused, run};
use crate::discovery::runs_a_kernel;

fn platform(spec: &str, change: impl FnOnce(&mut Config)) -> CheckedPlatform {
    let mut config = Config::from_spec(spec).unwrap();
    change(&mut config);
    CheckedPlatform::new(config)
}

#[test]
fn rdna4_waves_are_neither_privileged_nor_given_bit_6_under_any_switch() {
    for switches in ["", "plain"] {
        let rig = Rig::with_switches("chip=gfx1201", switches);
        let sets_rsrc1 = "[c0027600, 00000212, ";
        let lines = rig.trace(sets_rsrc1);
        runs_a_kernel(&rig);
        let values = lines()[0].split_once(sets_rsrc1).unwrap().1.to_owned();
        let [rsrc1, rsrc2] = [0, 10].map(|at| u32::from_str_radix(&values[at..][..8], 16).unwrap());
        assert_eq!((rsrc1 & 1 << 20, rsrc2 & 1 << 6), (0, 0));
    }
}

#[test]
fn rdna4_refuses_more_groups_than_y_and_z_can_number() {
    let rig = Rig::new("chip=gfx1200");
    let (kernel, mut list) = (rig.kernel("add_one"), rig.gpu.compute_list());
    // SAFETY: the list is never submitted.
    let mut launch =
        |groups| unsafe { list.exec(&kernel, Grid::new(groups, [1; 3]), (0u64, 0u64)) };
    launch([1 << 20, 65_535, 65_535]).unwrap();
    assert_refused(launch([1, 65_536, 1]), &["65535"]);
    assert_refused(launch([1, 1, 65_536]), &["65535"]);
}

#[test]
fn a_linux_that_is_too_old_for_rdna4_is_mentioned() {
    for (release, is_old) in [
        ("6.11.5", true),
        ("6.12.20-amd64", true),
        ("6.12.21", false),
        ("6.13.8", true),
        ("6.13.9", false),
        ("6.14.0-rc1", false),
    ] {
        let platform = platform("gpus=1,chip=gfx1201", |config| {
            config.files.insert("/proc/sys/kernel/osrelease".into(), release.into());
        });
        let topology = diagnose(&platform, None).remove(4).outcome.unwrap();
        assert_eq!(topology.contains("may cache host memory"), is_old, "{release}: {topology}");
    }
}

#[test]
fn a_device_without_compute_copies_and_refuses_the_rest() {
    for chip in ["gfx942", "gfx950", "gfx90a", "gfx1030", "gfx1036"] {
        let rig = Rig::new(&format!("gpus=1,chip={chip}"));
        assert!(
            !rig.gpu.info().has_compute && !rig.gpu.platform().devices().unwrap()[0].has_compute
        );
        for refused in [rig.gpu.compute_queue().map(drop), rig.gpu.load(SUITE).map(drop)] {
            assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
            assert_refused(refused, &[chip, "runs no kernels"]);
        }
        rig.gpu.compute_list().barrier();
        // More than one packet holds.
        let data: Vec<u64> = (0..(5 << 17) + 1).collect();
        let (from, to) = (
            rig.buffer(Memory::Host, &data),
            rig.gpu.alloc(data.len() * 8, Memory::Device).unwrap(),
        );
        let mut list = rig.gpu.copy_list();
        list.copy(&to, &from).unwrap();
        run(&mut rig.gpu.copy_queue().unwrap(), &mut list);
        assert!(to.to_vec::<u64>().unwrap() == data);

        // Idle staging gives its queue up, which a gfx1036 needs for a second one.
        drop([0, 1].map(|_| rig.gpu.copy_queue().unwrap()));
        let steps = diagnose(rig.gpu.platform(), None);
        assert!(steps.iter().all(|step| step.outcome.is_ok()), "{steps:#?}");
        assert!(steps.iter().any(|step| step.name == "dispatch" && step.skipped));
    }
}

#[test]
fn an_mi300a_is_refused_by_name() {
    let path = "/sys/class/kfd/kfd/topology/nodes/1/properties";
    let card = Rig::new("gpus=1,chip=gfx942").machine.process().read_file(path.as_ref()).unwrap();
    let apu = String::from_utf8(card).unwrap().replace("device_id 29857", "device_id 29856");
    let platform =
        platform("gpus=1,chip=gfx942", |config| _ = config.files.insert(path.into(), apu));
    assert_refused(platform.open(0), &["MI300A", "not supported"]);
}

#[test]
fn the_default_is_a_copy_only_device_only_where_nothing_better_is_there() {
    for (chips, wanted) in [
        ("gfx1036+gfx1201", 1),
        ("gfx1036+gfx1030", 1),
        ("gfx942+gfx1100", 1),
        ("gfx1030+gfx1103", 1),
        ("gfx1030+gfx1036", 0),
    ] {
        assert_eq!(
            platform(&format!("chip={chips}"), |_| ()).preferred().unwrap(),
            Some(wanted),
            "{chips}"
        );
    }
    assert_eq!(platform("gpus=1,chip=gfx1036", |_| ()).preferred().unwrap(), Some(0));
    for chips in ["chip=gfx1036+gfx1100", "chip=gfx1036+gfx1030"] {
        assert_refused(
            platform(chips, |config| config.gpus[1].render_node = Access::Denied).preferred(),
            &["denied"],
        );
    }
    let old_card =
        platform("chip=gfx1036+gfx1030", |config| config.gpus[1].gfx_target_version = 100_100);
    assert_refused(old_card.preferred(), &["gfx1010", "not supported"]);
    let listed = old_card.devices().unwrap().remove(1);
    assert!(
        listed.memory_bytes.is_some() && listed.bar_bytes.is_some() && listed.link.is_some(),
        "{listed:?}"
    );
    assert!(listed.firmware.iter().any(|(engine, _)| *engine == "sdma"));
}

#[test]
fn eight_mi300x_use_their_engines_as_rocr_does() {
    let rig = Rig::new("gpus=8,chip=gfx942");
    assert_eq!(rig.gpu.info().copy_engines, 16);
    assert_eq!(
        [Route::FromHost, Route::ToHost].map(|route| rig.gpu.copy_engines_for(route)),
        [[1, 0], [0, 1]]
    );
    let peers: Vec<_> = (1..8).map(|index| rig.gpu.platform().open(index).unwrap()).collect();
    let engines = peers.iter().flat_map(|peer| rig.gpu.copy_engines_for(Route::ToPeer(peer)));
    assert_eq!(engines.collect::<Vec<_>>(), [14, 12, 2, 4, 8, 10, 6]);

    let (ours, theirs) =
        (rig.buffer(Memory::Device, &[7u8; 1000]), peers[0].alloc(1000, Memory::Device).unwrap());
    assert_eq!(ours.to_vec::<u8>().unwrap().len(), 1000);
    assert_eq!(rig.machine.counters().sdma_bytes_by_engine[..2], [1000, 1000]);
    ours.write(0, &[8u8; 10]).unwrap();
    assert_eq!(rig.machine.counters().sdma_bytes_by_engine[..2], [1000, 1010]);

    theirs.share_with(&rig.gpu).unwrap();
    let (mut queue, mut list) =
        (rig.gpu.copy_queue_with(QueueOptions::default().engine(14)).unwrap(), rig.gpu.copy_list());
    list.copy(&theirs, &ours).unwrap();
    run(&mut queue, &mut list);
    assert_eq!((queue.engine(), rig.machine.counters().sdma_bytes_by_engine[14]), (Some(14), 1000));
}

#[test]
fn a_gfx90a_s_engine_0_is_used_only_for_uploads() {
    for kernel in ["6.1", "latest"] {
        let rig = Rig::new(&format!("chip=gfx90a,kernel={kernel}"));
        assert_eq!(rig.gpu.copy_engines_for(Route::FromHost), [0, 1]);
        assert_eq!(
            (rig.gpu.copy_engines_for(Route::ToHost), rig.gpu.copy_queue().unwrap().engine()),
            (vec![1], Some(1))
        );
        let engine = rig.gpu.copy_engines_for(Route::ToPeer(&rig.peer()))[0];
        let queue = rig.gpu.copy_queue_with(QueueOptions::default().engine(engine)).unwrap();
        assert!(engine >= 2 && queue.engine() == Some(engine));
    }
}

#[test]
fn partitions_have_their_card_s_address_and_their_own_share_of_memory() {
    let rig = Rig::new("gpus=8,chip=gfx942,partitions=cpx");
    let listed = rig.gpu.platform().devices().unwrap();
    assert_eq!(listed.len(), 64);
    assert!(
        listed
            .chunks(8)
            .all(|card| card.iter().all(|part| part.pci_address == card[0].pci_address))
    );
    assert_eq!(rig.gpu.platform().unlisted(), []);
    let last = rig.gpu.platform().open(63).unwrap();
    assert_eq!((last.info().memory_bytes, last.info().copy_engines), (24 << 30, 2));
    assert_mentions(&last.info().pci_address, &[":00.0"]);
    let (ours, theirs) =
        (rig.buffer(Memory::Device, &[5u32]), last.alloc(4, Memory::Device).unwrap());
    ours.share_with(&last).unwrap();
    let mut list = last.copy_list();
    list.copy(&theirs, &ours).unwrap();
    run(&mut last.copy_queue().unwrap(), &mut list);
    assert_eq!(theirs.to_vec::<u32>().unwrap(), [5]);
}

#[test]
fn a_peer_that_only_copies_is_not_taken_unasked() {
    for (chips, wanted) in [
        ("gfx1100+gfx1036", None),
        ("gfx1100+gfx1030", None),
        ("gfx1030+gfx1036", None),
        ("gfx1100+gfx1036+gfx1201", Some(2)),
        ("gfx942+gfx90a", Some(1)),
    ] {
        let peer = platform(&format!("chip={chips}"), |_| ()).open(0).unwrap().next_peer().unwrap();
        assert_eq!(peer.map(|peer| peer.index()), wanted, "{chips}");
    }
}
