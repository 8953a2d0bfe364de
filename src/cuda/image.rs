//! Checks a kernel image before CUDA reads it, since CUDA takes a pointer and no length.

use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use crate::error::{Result, refuse};

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const TILE_IR_MAGIC: &[u8] = b"\x7fTileIR\0";
const WANTED: &str = "a CUDA device loads PTX, a cubin or a fatbin, or Tile IR";

/// A copy that is aligned as CUDA needs, and that a zero ends.
pub(super) fn prepare(bytes: &[u8]) -> Result<Vec<u64>> {
    if bytes.starts_with(b"\x7fELF") {
        check_cubin(bytes)?;
    } else if bytes.starts_with(&FATBIN_MAGIC) {
        check_fatbin(bytes)?;
    } else if bytes.starts_with(TILE_IR_MAGIC) {
        if tile_ir_end(bytes).is_none() {
            refuse!("the Tile IR is damaged, or cut short at {} bytes", bytes.len());
        }
    } else if !is_ptx(bytes) {
        refuse!("{WANTED}, and these {} bytes are none of them", bytes.len());
    }
    let mut words = vec![0u64; bytes.len() / 8 + 1];
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    Ok(words)
}

fn is_ptx(bytes: &[u8]) -> bool {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).contains(".version")
}

fn check_cubin(bytes: &[u8]) -> Result<()> {
    let machine = || -> object::Result<_> {
        let header = FileHeader64::<Endianness>::parse(bytes)?;
        let endian = header.endian()?;
        for section in header.section_headers(endian, bytes)? {
            // NVIDIA's own types of section include some that have a size but no bytes.
            if section.sh_type(endian).0 < elf::SHT_LOPROC {
                section.data(endian, bytes)?;
            }
        }
        let segments = header.program_headers(endian, bytes)?;
        let is_whole = segments.iter().all(|segment| segment.data(endian, bytes).is_ok());
        Ok((header.e_machine(endian), is_whole))
    };
    match machine() {
        Ok((elf::EM_CUDA, true)) => Ok(()),
        Ok((elf::EM_CUDA, false)) => refuse!("the cubin is cut short: a segment passes its end"),
        Ok((elf::EM_AMDGPU, _)) => refuse!("{WANTED}, not a code object for an AMD GPU"),
        Ok(_) => refuse!("{WANTED}, not an ELF file for another processor"),
        Err(error) => refuse!("the cubin is damaged or cut short: {error}"),
    }
}

/// After the magic come a version and the header's size in 16 bits each, then the rest's in 64.
fn check_fatbin(bytes: &[u8]) -> Result<()> {
    let stated = bytes.first_chunk::<16>().and_then(|header| {
        let own: u16 = bytemuck::pod_read_unaligned(&header[6..8]);
        bytemuck::pod_read_unaligned::<u64>(&header[8..]).checked_add(own.into())
    });
    if stated.is_none_or(|stated| stated > bytes.len() as u64) {
        refuse!("the fatbin is cut short at {} bytes", bytes.len());
    }
    Ok(())
}

/// Walks the sections to the zero that ends them, by the layout in NVIDIA's "Tile IR bytecode".
///
/// After the magic and a 4-byte version, each section has a tag and its length. If the tag's top bit
/// is set, an alignment follows, and padding up to that. The numbers are in LEB128.
fn tile_ir_end(bytes: &[u8]) -> Option<usize> {
    let number = |at: &mut usize| {
        let digits = bytes.get(*at..)?.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
        *at += digits;
        let most_significant_first = bytes[*at - digits..*at].iter().rev();
        Some(most_significant_first.fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F)))
    };
    let mut at = TILE_IR_MAGIC.len() + 4;
    loop {
        let tag = *bytes.get(at)?;
        at += 1;
        if tag == 0 {
            return Some(at);
        }
        let len = number(&mut at)?;
        let alignment = if tag & 0x80 != 0 { number(&mut at)? } else { 1 };
        at = at.checked_next_multiple_of(alignment)?.checked_add(len)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMD: &[u8] = include_bytes!("../../kernels/suite.hsaco");

    fn complaint(bytes: &[u8]) -> String {
        prepare(bytes).unwrap_err().to_string()
    }

    #[test]
    fn text_gets_a_final_zero_at_every_length() {
        for padding in 0..9 {
            let text = format!(".version 7.0{}", " ".repeat(padding));
            let image = prepare(text.as_bytes()).unwrap();
            let bytes: &[u8] = bytemuck::cast_slice(&image);
            assert_eq!((&bytes[..text.len()], bytes[text.len()]), (text.as_bytes(), 0));
        }
    }

    #[test]
    fn other_formats_are_named() {
        assert!(complaint(AMD).contains("AMD GPU"));
        assert!(complaint(b"").contains("none of them"));
        assert!(complaint(b"__CLANG_OFFLOAD_BUNDLE__\0.version").contains("none of them"));
    }

    #[test]
    fn no_image_that_is_cut_short_reaches_the_driver() {
        let mut cubin = AMD.to_vec();
        cubin[18..20].copy_from_slice(&190u16.to_le_bytes());
        let fatbin = [&FATBIN_MAGIC[..], &[1, 0, 16, 0], &24u64.to_le_bytes(), &[0; 24]].concat();
        let sections =
            [&[0x82, 0x82, 1, 8][..], &[0; 130], &[0x85, 2, 4, 0xCB, 0xCB, 0xCB, 0, 0, 1, 1, 0, 0]];
        let tile_ir = [TILE_IR_MAGIC, &[13, 1, 0, 0], &sections.concat()].concat();
        for image in [cubin, fatbin, tile_ir] {
            assert!(prepare(&image).is_ok());
            assert!((0..image.len()).all(|len| prepare(&image[..len]).is_err()));
        }
    }
}
