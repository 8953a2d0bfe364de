//! What links, counters and sensors say, on machines whose sysfs has been edited.

use hcq::internal::check::Code::*;
use hcq::internal::check::Evidence;

use crate::common::assert_mentions;
use crate::{assert_finds, config, examine, expecting, fails, warns};

const ROOT_PORT: &str = "/sys/devices/pci0000:00/0000:00:01.1";
/// From the root port.
const SWITCH: &str = "0000:01:00.0";
const GPU: &str = "0000:01:00.0/0000:02:00.0/0000:03:00.0";

/// One card, with files replaced under its root port.
fn card_with(spec: &str, files: &[(&str, &str)]) -> Evidence {
    let mut config = config(&format!("chip=gfx1030,gpus=1,{spec}"));
    let placed = |&(name, text): &(&str, &str)| (format!("{ROOT_PORT}/{name}").into(), text.into());
    config.files.extend(files.iter().map(placed));
    examine(config)
}

#[test]
fn a_link_that_idles_at_a_low_speed_is_no_finding() {
    let evidence = card_with("", &[("current_link_speed", "2.5 GT/s PCIe")]);
    assert_finds(&evidence, &expecting("link=16x16"), &[]);
}

#[test]
fn a_link_that_stays_slow_under_load_fails() {
    let mut evidence = card_with("", &[("current_link_speed", "8.0 GT/s PCIe")]);
    for row in evidence.rows.values_mut() {
        (row.median, row.max) = (14.0, 14.1);
    }
    let messages = assert_finds(&evidence, &expecting(""), &[fails(LinkSlow, &[0])]);
    assert_mentions(&messages, &["bridge 0000:00:01.1", "8 GT/s x16", "16 GT/s x16"]);
    assert_finds(&evidence, &expecting("link=8x16"), &[warns(LinkSlow, &[0])]);
}

#[test]
fn a_slot_that_is_narrow_by_design_warns_until_a_link_is_expected() {
    let narrow = [
        ("max_link_width", "8"),
        ("current_link_width", "8"),
        (&format!("{SWITCH}/current_link_width"), "8"),
    ];
    let evidence = card_with("", &narrow);
    assert_finds(&evidence, &expecting(""), &[warns(SlotNarrow, &[0])]);
    assert_finds(&evidence, &expecting("link=16x8"), &[]);
    assert_finds(&evidence, &expecting("link=16x16"), &[fails(LinkBelowExpected, &[0])]);
}

#[test]
fn only_errors_that_are_new_count() {
    let mut evidence = card_with("", &[("aer_dev_correctable", "BadTLP 900\nTOTAL_ERR_COR 900")]);
    assert_finds(&evidence, &expecting(""), &[]);
    for (correctable, uncorrectable, finding) in [
        (2, 0, warns(LinkErrors, &[0])),
        (412, 0, fails(LinkErrors, &[0])),
        (0, 1, fails(LinkErrors, &[0])),
    ] {
        let slot = &mut evidence.gpus[0].new_errors[1];
        (slot.correctable, slot.uncorrectable) = (Some(correctable), Some(uncorrectable));
        assert_finds(&evidence, &expecting(""), &[finding]);
    }
}

#[test]
fn a_sensor_is_held_to_its_own_limit() {
    let junction = format!("{GPU}/hwmon/hwmon0/temp2_input");
    for (reading, findings) in [
        ("104000", vec![]),
        ("107000", vec![warns(TooHot, &[0])]),
        ("110000", vec![fails(TooHot, &[0])]),
    ] {
        assert_finds(&card_with("", &[(&junction, reading)]), &expecting(""), &findings);
    }
}

#[test]
fn what_cannot_be_read_is_said_and_fails_nothing() {
    let evidence = card_with("", &[(&format!("{GPU}/max_link_speed"), "Unknown")]);
    assert_finds(&evidence, &expecting(""), &[]);
    assert_mentions(&format!("{:?}", evidence.gpus[0].not_checked), &["PCIe link", "AER"]);
    assert_finds(&evidence, &expecting("link=16x16"), &[warns(LinkBelowExpected, &[0])]);
}
