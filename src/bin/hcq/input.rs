//! Files that are named on the command line and read whole.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::output::{Failure, printable};
use crate::size;

/// A device such as `/dev/zero` never ends, and reading it whole would use up the host's memory.
const MOST_FROM_A_DEVICE: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    let bytes = File::open(path).and_then(read_to_end);
    bytes.map_err(|error| Failure::Error(format!("cannot read {path:?}: {error}")))
}

/// For a file that cannot be what it should if it has more than `most` bytes.
pub fn read_small(path: &Path, most: u64) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 <= most => Ok(bytes),
        Ok(_) => Err(about(path, format!("it is larger than {}", size::exact(most)))),
        Err(error) => Err(Failure::Error(format!("cannot read {path:?}: {error}"))),
    }
}

fn read_to_end(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if !file.metadata()?.file_type().is_char_device() {
        file.read_to_end(&mut bytes)?;
    } else if file.take(MOST_FROM_A_DEVICE).read_to_end(&mut bytes)? as u64 == MOST_FROM_A_DEVICE {
        return Err(io::Error::other("it is a device that does not end"));
    }
    Ok(bytes)
}

/// An error in a file's contents, which may quote the file.
pub fn about(path: &Path, error: impl ToString) -> Failure {
    Failure::Error(format!("{path:?}: {}", printable(&error.to_string())))
}
