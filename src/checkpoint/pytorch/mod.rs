//! What `torch.save` writes: a pickle in which each tensor is a view of a storage, and the
//! storages' bytes. `archive` and `legacy` read the two containers that hold them.

pub(super) mod archive;
mod arrays;
mod ending;
mod findings;
pub(super) mod legacy;
mod meaning;
mod rebuild;
mod storage;
mod strays;
mod walk;
mod window;

use super::error::{Cause, Result};
use super::pickle::Pickle;
use super::tensor::Contents;
use super::view::Storage;
use storage::StorageId;

/// Says where the file has a storage, and checks that all of it is there.
type Locate<'a> = &'a mut dyn FnMut(&StorageId<'_>) -> Result<Storage>;

fn contents(pickle: &Pickle<'_>, locate: Locate<'_>) -> Result<Contents> {
    let mut findings = walk::walk(pickle, locate)?;
    strays::name_the_rest(pickle, &mut findings)?;
    Ok(findings.contents)
}

fn require_some(contents: Contents) -> Result<Contents> {
    if contents.tensors.is_empty() && contents.skipped.is_empty() {
        let remedy = "name the file of weights, or the model's folder";
        return Err(Cause::found("a PyTorch file with no tensors", remedy));
    }
    Ok(contents)
}
