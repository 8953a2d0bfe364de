//! Keeps what a list stops naming alive until the submissions that named it have finished.
//!
//! Giving each submission its own references would cost as much as the list is long, each time that
//! one buffer is swapped. So the list alone holds its objects, and a submission holds a [`Lease`],
//! which starts out empty. When the list drops an object, that moves into the lease of the latest
//! submission. Each lease keeps the next one alive, so all earlier submissions keep the object too.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::backend::Hold;
use crate::host::sync::lock;

#[derive(Clone, Default)]
pub(crate) struct Lease(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    objects: Vec<Hold>,
    next: Option<Lease>,
}

impl Lease {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Releases its objects and returns true, if nothing else refers to it. It can then be reused.
    pub fn recycle(&mut self) -> bool {
        let Some(contents) = self.contents_if_unshared() else { return false };
        contents.objects.clear();
        contents.next = None;
        true
    }

    fn contents_if_unshared(&mut self) -> Option<&mut Contents> {
        Some(Arc::get_mut(&mut self.0)?.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Contents {
    /// A chain can be long, so it is dropped in a loop and not by recursion.
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(contents) = next.and_then(|lease| Arc::into_inner(lease.0)) {
            next = contents.into_inner().unwrap_or_else(PoisonError::into_inner).next.take();
        }
    }
}

/// The list's end of the chain.
#[derive(Default)]
pub(super) struct Leases {
    /// The lease that the next submission gets. It is empty, and all earlier ones lead to it.
    current: Option<Lease>,
    /// The lease of the last submission, once an object has moved there. It is weak, so that the
    /// object is freed as soon as that submission has finished.
    last: Option<Weak<Mutex<Contents>>>,
    /// Saves an allocation when `current` must be replaced.
    spare: Option<Lease>,
}

impl Leases {
    #[inline]
    pub fn for_submission(&mut self, mut spare: impl FnMut() -> Lease) -> &Lease {
        self.last = None;
        self.spare.get_or_insert_with(&mut spare);
        self.current.get_or_insert_with(spare)
    }

    /// Drops an object that the list no longer names, or leaves it to the submissions in flight.
    pub fn release(&mut self, object: Hold) {
        if self.last.is_none()
            && let Some(submitted) = self.take_if_in_flight()
        {
            let next = self.current.insert(self.spare.take().unwrap_or_default());
            lock(&submitted.0).next = Some(next.clone());
            self.last = Some(Arc::downgrade(&submitted.0));
        }
        if let Some(last) = self.last.as_ref().and_then(Weak::upgrade) {
            lock(&last).objects.push(object);
        }
    }

    /// The same for all of the list's objects. The chain ends here, since no submission so far needs
    /// anything that the list will name later.
    #[inline]
    pub fn release_all(&mut self, objects: impl Iterator<Item = Hold>) {
        self.last = None;
        if let Some(submitted) = self.take_if_in_flight() {
            lock(&submitted.0).objects.extend(objects);
        }
    }

    fn take_if_in_flight(&mut self) -> Option<Lease> {
        self.current.take_if(|lease| lease.contents_if_unshared().is_none())
    }
}
