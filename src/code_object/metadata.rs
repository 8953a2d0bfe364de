//! The MessagePack metadata note (L11), as the file states it.

use std::ffi::CString;

use serde::Deserialize;

use super::Error;

/// LLVM's own metadata nests five deep.
const MAX_DEPTH: usize = 32;

#[derive(Deserialize)]
pub(super) struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    pub kernels: Vec<KernelMetadata>,
    /// These need not be UTF-8.
    #[serde(rename = "amdhsa.printf", default)]
    pub printf_formats: Vec<CString>,
}

/// The default stands for a kernel without metadata.
#[derive(Default, Deserialize)]
pub(super) struct KernelMetadata {
    #[serde(rename = ".symbol")]
    pub symbol: String,
    #[serde(rename = ".args")]
    pub args: Option<Vec<ArgMetadata>>,
    #[serde(rename = ".kernarg_segment_size", default)]
    pub kernarg_bytes: u32,
    #[serde(rename = ".kernarg_segment_align", default)]
    pub kernarg_align: u32,
    #[serde(rename = ".group_segment_fixed_size", default)]
    pub lds_bytes: u32,
    #[serde(rename = ".private_segment_fixed_size", default)]
    pub scratch_bytes: u32,
    #[serde(rename = ".max_flat_workgroup_size", default)]
    pub max_group_size: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    pub required_group_size: Option<[u32; 3]>,
    #[serde(rename = ".vgpr_count")]
    pub vgprs: Option<u32>,
    #[serde(rename = ".sgpr_count")]
    pub sgprs: Option<u32>,
    #[serde(rename = ".wavefront_size")]
    pub wave_size: Option<u32>,
    #[serde(rename = ".kind")]
    pub kind: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct ArgMetadata {
    #[serde(rename = ".offset")]
    pub offset: u32,
    #[serde(rename = ".size")]
    pub size: u32,
    #[serde(rename = ".value_kind")]
    pub value_kind: String,
    #[serde(rename = ".name")]
    pub name: Option<String>,
    #[serde(rename = ".type_name")]
    pub type_name: Option<String>,
    #[serde(rename = ".pointee_align")]
    pub pointee_align: Option<u32>,
}

pub(super) fn parse(note: &[u8]) -> Result<Metadata, Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(note);
    reader.set_max_depth(MAX_DEPTH);
    Metadata::deserialize(&mut reader)
        .map_err(|why| Error::damaged(format!("its metadata note is unreadable: {why}")))
}
