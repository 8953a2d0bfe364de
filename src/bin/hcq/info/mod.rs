//! `hcq info`

mod host;

use hcq::{Attribute, Device, DeviceInfo, Link, Listing, Platform};
use serde_json::{Map, Value, json};

use crate::choice::{self, DeviceChoice};
use crate::output::{Failure, Output};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    only: DeviceChoice,
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let (mut devices, mut unlisted) = (Vec::new(), Vec::new());
    if options.only.device.is_some() {
        devices.push(describe(&options.only.open()?, output)?);
    } else {
        for platform in platforms()? {
            // A broken driver of one vendor must not hide the other's cards.
            let listed = platform.devices().or_else(|error| {
                unlisted.push(error.to_string());
                output
                    .text(format_args!("some devices cannot be listed: {error}\n"))
                    .map(|()| vec![])
            })?;
            for (index, listing) in listed.iter().enumerate() {
                let opened = listing.problem.clone().map_or_else(|| platform.open(index), Err);
                devices.push(match opened {
                    Ok(device) => describe(&device, output)?,
                    Err(problem) => describe_unusable(listing, &problem, output)?,
                });
            }
        }
    }
    let default = Device::open_default().map(|device| device.info().name.clone());
    match &default {
        Ok(name) => output.text(format_args!("default device: {name}\n"))?,
        Err(error) => output.text(format_args!("no default device: {error}\n"))?,
    }
    let host = host::describe(output)?;
    output.object(&json!({
        "devices": devices,
        "listing_errors": unlisted,
        "default": default.as_ref().ok(),
        "problem": default.as_ref().err().map(ToString::to_string),
        "host": host,
    }))
}

fn platforms() -> Result<Vec<Platform>, Failure> {
    Ok(vec![
        Platform::amd(),
        #[cfg(feature = "cuda")]
        Platform::cuda(),
        #[cfg(feature = "sim")]
        Platform::sim()?,
    ])
}

fn describe(device: &Device, output: &Output) -> Result<Value, Failure> {
    let (info, available) = (device.info(), device.available_memory()?);
    let bar =
        info.bar_bytes.zip(has_large_bar(info)).map_or("unknown".into(), |(bytes, is_large)| {
            format!("{} MiB ({})", bytes >> 20, if is_large { "large" } else { "small" })
        });
    let link = info.link.map_or("unknown".into(), |link| {
        let rate = link.gigabytes_per_second();
        format!("PCIe {} GT/s x{}, {rate:.1} GB/s each way", link.gigatransfers, link.lanes)
    });
    let firmware: Vec<_> =
        info.firmware.iter().map(|(name, version)| format!("{name} {version}")).collect();
    output.text(choice::heading(device))?;
    for (name, value) in [
        ("compute units", format!("{} at up to {} MHz", info.compute_units, info.max_clock_mhz)),
        ("memory", format!("{} MiB, {} MiB available", info.memory_bytes >> 20, available >> 20)),
        ("BAR", bar),
        ("copy engines", info.copy_engines.to_string()),
        ("link", link),
        ("driver", info.driver.clone()),
        ("firmware", firmware.join(", ")),
    ] {
        if !value.is_empty() {
            output.text(format_args!("  {name:<14} {value}"))?;
        }
    }
    for Attribute { name, value, meaning, .. } in &info.attributes {
        output.text(format_args!("  {name:<44} {value:>7}  {meaning}"))?;
    }
    output.text("")?;
    device_json(device)
}

fn has_large_bar(info: &DeviceInfo) -> Option<bool> {
    info.bar_bytes.map(|bytes| bytes >= info.memory_bytes)
}

pub fn device_json(device: &Device) -> Result<Value, Failure> {
    let (info, available) = (device.info(), device.available_memory()?);
    let link = |link: Link| json!({ "gigatransfers": link.gigatransfers, "lanes": link.lanes });
    let attributes: Map<_, _> =
        info.attributes.iter().map(|one| (one.name.into(), one.value.into())).collect();
    let firmware: Map<_, _> =
        info.firmware.iter().map(|&(name, version)| (name.into(), version.into())).collect();
    Ok(json!(choice::labelled(
        device,
        json!({
            "target": info.target,
            "pci_address": info.pci_address,
            "usable": true,
            "integrated": info.is_integrated,
            "compute_units": info.compute_units,
            "max_clock_mhz": info.max_clock_mhz,
            "memory_bytes": info.memory_bytes,
            "available_bytes": available,
            "bar_bytes": info.bar_bytes,
            "large_bar": has_large_bar(info),
            "copy_engines": info.copy_engines,
            "link": info.link.map(link),
            "driver": info.driver,
            "firmware": firmware,
            "product": info.product,
            "attributes": attributes,
        }),
    )))
}

fn describe_unusable(
    listing: &Listing,
    problem: &hcq::Error,
    output: &Output,
) -> Result<Value, Failure> {
    let Listing { name, target, pci_address, is_virtual, .. } = listing;
    let kind = if *is_virtual { "virtual " } else { "" };
    output
        .text(format_args!("{name}: {kind}{target} at {pci_address}\n  not usable: {problem}\n"))?;
    Ok(json!({
        "device": name,
        "virtual": is_virtual,
        "target": target,
        "pci_address": pci_address,
        "usable": false,
        "problem": problem.to_string(),
    }))
}
