//! Finding devices and opening them by name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use crate::amd;
use crate::api::device::{Device, Shared};
use crate::api::in_flight::Registry;
use crate::backend::Driver;
use crate::backend::Listing;
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::error::{Error, Obstacle, Result, refuse};
use crate::host::sync::lock;
#[cfg(feature = "sim")]
use crate::sim;

/// A family of devices that can share memory and signals: the machine's AMD GPUs, its NVIDIA
/// GPUs, or those of one virtual machine.
///
/// [`Device::open`] is enough for most programs. A platform lists devices without opening them, and
/// gives a test a virtual machine of its own.
#[derive(Clone)]
pub struct Platform(Arc<Inner>);

struct Inner {
    driver: Box<dyn Driver>,
    open: Mutex<BTreeMap<usize, Weak<Shared>>>,
    queues: Registry,
    #[cfg(feature = "sim")]
    machine: Option<sim::Machine>,
}

impl Platform {
    /// The AMD GPUs of this machine, named `amd:N`.
    pub fn amd() -> Self {
        // KFD's state lasts as long as the process does, so this is never dropped (K9).
        static AMD: LazyLock<Platform> =
            LazyLock::new(|| Platform::real(amd::Driver::new("amd", Arc::new(amd::Linux))));
        AMD.clone()
    }

    /// The NVIDIA GPUs of this machine, named `cuda:N`. Their driver is loaded at the first use.
    #[cfg(feature = "cuda")]
    pub fn cuda() -> Self {
        static CUDA: LazyLock<Platform> = LazyLock::new(|| Platform::real(cuda::Driver::default()));
        CUDA.clone()
    }

    fn real(driver: impl Driver + 'static) -> Self {
        Self(Arc::new(Inner {
            driver: Box::new(driver),
            open: Mutex::default(),
            queues: Registry::default(),
            #[cfg(feature = "sim")]
            machine: None,
        }))
    }

    /// The process-wide virtual machine, whose GPUs are named `sim:N`.
    ///
    /// The environment variable `HCQ_SIM` configures it, as [`sim::Config::from_spec`] describes.
    #[cfg(feature = "sim")]
    pub fn sim() -> Result<Self> {
        static SIM: LazyLock<Result<Platform>> = LazyLock::new(|| {
            let spec = std::env::var_os("HCQ_SIM").unwrap_or_default();
            match sim::Config::from_spec(&spec.to_string_lossy()) {
                Ok(config) => Platform::new_sim(config),
                Err(error) => refuse!("HCQ_SIM: {error}"),
            }
        });
        SIM.clone()
    }

    /// A new virtual machine, which shares nothing with any other.
    #[cfg(feature = "sim")]
    pub fn new_sim(config: sim::Config) -> Result<Self> {
        let machine = sim::Machine::new(config).map_err(|error| {
            Error::Invalid(format!("cannot start the virtual machine: {error}"))
        })?;
        Ok(Self(Arc::new(Inner {
            driver: Box::new(amd::Driver::new("sim", Arc::new(machine.process()))),
            open: Mutex::default(),
            queues: Registry::default(),
            machine: Some(machine),
        })))
    }

    /// The virtual machine behind this platform, for its reports and test controls.
    #[cfg(feature = "sim")]
    pub fn machine(&self) -> Option<&sim::Machine> {
        self.0.machine.as_ref()
    }

    /// The platform and index that a name such as `amd:0` stands for.
    pub fn locate(name: &str) -> Result<(Self, usize)> {
        let lowered = name.trim().to_ascii_lowercase();
        let (family, index) = lowered.split_once(':').unwrap_or((&lowered, "0"));
        match (family, index.parse()) {
            ("amd", Ok(index)) => Ok((Self::amd(), index)),
            #[cfg(feature = "cuda")]
            ("cuda", Ok(index)) => Ok((Self::cuda(), index)),
            #[cfg(feature = "sim")]
            ("sim", Ok(index)) => Ok((Self::sim()?, index)),
            (family, Ok(_)) if ["sim", "cuda"].contains(&family) => Err(Error::Unavailable {
                obstacle: Obstacle::Unsupported,
                cause: format!("this build of hcq has no {family} backend"),
                remedy: "Name another kind of device".into(),
            }),
            _ => refuse!("{name:?} is not a device name; they look like amd:0, cuda:0 or sim:0"),
        }
    }

    /// The GPUs that this process can see, in the order of their indices.
    pub fn devices(&self) -> Result<Vec<Listing>> {
        self.0.driver.list()
    }

    /// The index of the GPU to use when none is named, or `None` if the machine has no hardware
    /// of this kind.
    ///
    /// Hardware that is there but unusable gives [`Error::NoUsableGpu`].
    pub fn preferred(&self) -> Result<Option<usize>> {
        self.0.driver.preferred().map_err(|cause| Error::NoUsableGpu(Box::new(cause)))
    }

    /// Opens a GPU, or returns it if it is open.
    pub fn open(&self, index: usize) -> Result<Device> {
        let mut open = lock(&self.0.open);
        if let Some(shared) = open.get(&index).and_then(Weak::upgrade) {
            return Ok(Device(shared));
        }
        let device = Device::new(self.clone(), index, self.0.driver.open(index)?);
        open.insert(index, Arc::downgrade(&device.0));
        Ok(device)
    }

    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    /// The queues of every device, since one may hold a buffer of another.
    pub(crate) fn queues(&self) -> &Registry {
        &self.0.queues
    }
}

impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Platform {}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Platform").finish_non_exhaustive()
    }
}
