//! The CUDA backend: NVIDIA GPUs through their driver, which is loaded at run time.
//!
//! Its parts:
//!
//! - `api`, `context`, `describe`: the driver's functions, and finding and opening GPUs
//! - `plan`, `schedule`: lists as steps, and when each may be issued; no CUDA call is made there
//! - `memory`, `pinning`, `signal`, `clock`, `image`, `module`: what lists name
//! - `encoder`, `graph`, `host_copy`, `stream`, `queue`: from a recording to CUDA calls
//! - `device`, `directory`: what the API sees, and the state that the other parts share

mod api;
mod clock;
mod context;
mod describe;
mod device;
mod directory;
mod encoder;
mod graph;
mod host_copy;
mod image;
mod memory;
mod module;
mod pinning;
mod plan;
mod queue;
mod schedule;
mod signal;
mod stream;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex, OnceLock};

use crate::backend::Listing;
use crate::backend::switches::Switches;
use crate::backend::{self, Check};
use crate::error::{Error, Obstacle, Result};
use crate::host::bus;
use crate::host::files::{Files, Linux};
use crate::host::fork::ForkGuard;
use crate::host::sync::lock;
use crate::info::{UnlistedGpu, Vendor};
use api::Api;
use describe::Card;
use device::{Common, Gpu};

#[derive(Default)]
pub(crate) struct Driver {
    /// The process that started CUDA.
    fork_guard: OnceLock<ForkGuard>,
    common: OnceLock<Result<Arc<Common>>>,
    /// A context takes a good part of a second to make, so none is given up.
    gpus: Mutex<BTreeMap<usize, Arc<Gpu>>>,
}

impl Driver {
    fn cards(&self) -> Result<(&'static Api, Vec<Card>)> {
        let api = Api::get()?;
        self.fork_guard.get_or_init(ForkGuard::new).check()?;
        Ok((api, Card::all(api).map_err(|refusal| api.error(refusal))?))
    }

    /// The card with this index, if it can be used.
    fn choose(&self, index: usize) -> Result<(&'static Api, Card)> {
        let (api, mut cards) = self.cards()?;
        if index >= cards.len() {
            let names: Vec<_> = (0..cards.len()).map(|index| format!("cuda:{index}")).collect();
            return Err(Error::Unavailable {
                obstacle: Obstacle::Absent,
                cause: format!("there is no cuda:{index}"),
                remedy: format!("This process sees {}", names.join(", ")),
            });
        }
        let card = cards.swap_remove(index);
        let listing = card.listing().map_err(|refusal| api.error(refusal))?;
        listing.problem.map_or(Ok((api, card)), Err)
    }
}

impl backend::Driver for Driver {
    fn list(&self) -> Result<Vec<Listing>> {
        let (api, cards) = match self.cards() {
            Err(Error::Unavailable { obstacle: Obstacle::Absent, .. }) => return Ok(Vec::new()),
            found => found?,
        };
        cards.iter().map(|card| card.listing().map_err(|refusal| api.error(refusal))).collect()
    }

    /// One that NVIDIA's driver has may be hidden on purpose, by a container or a variable.
    fn unlisted(&self) -> Vec<UnlistedGpu> {
        let mut gpus = bus::gpus(&Linux, Vendor::Nvidia);
        gpus.retain(|gpu| gpu.driver.as_deref() != Some("nvidia"));
        gpus
    }

    fn files(&self) -> &dyn Files {
        &Linux
    }

    fn preferred(&self) -> Result<Option<usize>> {
        // A driver that does not start counts as no GPU. Opening one by name tells why, as does the
        // doctor.
        Ok(self.list().unwrap_or_default().iter().position(|listing| listing.problem.is_none()))
    }

    fn checks(&self, index: Option<usize>) -> Vec<Check<'_>> {
        let library = || {
            let api = Api::get()?;
            let version = describe::driver_version(api).map_err(|refusal| api.error(refusal))?;
            Ok(format!("the driver is loaded, and offers {version}"))
        };
        let card = move || {
            let index = index.or(self.preferred()?).unwrap_or(0);
            let (api, card) = self.choose(index)?;
            let product = card.product().map_err(|refusal| api.error(refusal))?;
            Ok(format!("cuda:{index} is an {product}"))
        };
        vec![("driver", Box::new(library)), ("card", Box::new(card))]
    }

    fn open(&self, index: usize, _: Switches) -> Result<Box<dyn backend::Device>> {
        let (api, card) = self.choose(index)?;
        let common = self.common.get_or_init(Common::new).clone()?;
        let gpu = match lock(&self.gpus).entry(index) {
            Entry::Occupied(open) => open.get().clone(),
            Entry::Vacant(place) => {
                let gpu = Gpu::new(api, &card, common).map_err(|refusal| Error::Unavailable {
                    obstacle: Obstacle::Busy,
                    cause: format!("cannot open cuda:{index}: {}", api.error(refusal)),
                    remedy: "Look in `nvidia-smi` for a process that has it, or all its memory"
                        .into(),
                })?;
                place.insert(Arc::new(gpu)).clone()
            }
        };
        Ok(Box::new(device::Device(gpu)))
    }
}
