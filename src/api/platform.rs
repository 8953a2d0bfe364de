//! Finding devices and opening them by name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use crate::amd;
use crate::api::device::{Device, Shared};
use crate::api::guard::Guard;
use crate::api::in_flight::Registry;
use crate::api::names::Names;
use crate::api::ticket::Watcher;
use crate::backend::Driver;
use crate::backend::Listing;
use crate::backend::switches::Switches;
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::error::{Error, Fault, Obstacle, Result, refuse};
use crate::host::files::{Files, Linux};
use crate::host::fork::ForkGuard;
use crate::host::sync::lock;
use crate::info::UnlistedGpu;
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
    /// What `HCQ_AMD` asks for, or why it makes no sense.
    switches: Result<Switches>,
    /// The process that first opened a device. A child that it forks may find any lock held.
    opened_in: OnceLock<ForkGuard>,
    open: Mutex<BTreeMap<usize, Weak<Shared>>>,
    queues: Registry,
    guard: Guard,
    names: Arc<Names>,
    watcher: Arc<Watcher>,
    #[cfg(feature = "sim")]
    machine: Option<sim::Machine>,
}

impl Inner {
    fn new(driver: impl Driver + 'static, switches: Result<Switches>) -> Self {
        Self {
            driver: Box::new(driver),
            switches,
            opened_in: OnceLock::new(),
            open: Mutex::default(),
            queues: Registry::default(),
            guard: Guard::from_environment(),
            names: Arc::default(),
            watcher: Arc::default(),
            #[cfg(feature = "sim")]
            machine: None,
        }
    }
}

impl Platform {
    /// The AMD GPUs of this machine, named `amd:N`.
    ///
    /// `ROCR_VISIBLE_DEVICES` and `HIP_VISIBLE_DEVICES` choose and number them as they do for ROCm.
    /// Both are read at the first call, as is `HCQ_AMD`.
    pub fn amd() -> Self {
        // KFD keeps a process's state until it ends, so this is never dropped (K9).
        static AMD: LazyLock<Platform> = LazyLock::new(|| {
            let driver =
                amd::Driver::new("amd", Arc::new(Linux), amd::Visibility::from_environment());
            Platform(Arc::new(Inner::new(driver, Switches::from_environment())))
        });
        AMD.clone()
    }

    /// The NVIDIA GPUs of this machine, named `cuda:N`. Their driver is loaded at the first use.
    #[cfg(feature = "cuda")]
    pub fn cuda() -> Self {
        static CUDA: LazyLock<Platform> = LazyLock::new(|| {
            Platform(Arc::new(Inner::new(cuda::Driver::default(), Ok(Switches::empty()))))
        });
        CUDA.clone()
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
        Self::new_sim_with(config, Switches::from_environment())
    }

    #[cfg(feature = "sim")]
    pub(crate) fn new_sim_with(config: sim::Config, switches: Result<Switches>) -> Result<Self> {
        let machine = sim::Machine::new(config).map_err(|error| {
            Error::Invalid(format!("cannot start the virtual machine: {error}"))
        })?;
        let driver =
            amd::Driver::new("sim", Arc::new(machine.process()), amd::Visibility::default());
        let inner = Inner::new(driver, switches);
        let names = inner.names.clone();
        machine.annotate_reports(move |message| names.annotate(message));
        Ok(Self(Arc::new(Inner { machine: Some(machine), ..inner })))
    }

    /// The virtual machine behind this platform, for its reports and test controls.
    #[cfg(feature = "sim")]
    pub fn machine(&self) -> Option<&sim::Machine> {
        self.0.machine.as_ref()
    }

    /// How many reports of broken rules the virtual machine behind it has made, if there is one.
    pub(crate) fn report_count(&self) -> u64 {
        #[cfg(feature = "sim")]
        if let Some(machine) = self.machine() {
            return machine.report_count();
        }
        0
    }

    /// The first report that the virtual machine made after its first `earlier` ones. Two kinds do
    /// not count: those of the rule `excused`, and the warnings that `switches` are known to draw.
    #[cfg_attr(not(feature = "sim"), expect(unused_variables))]
    pub(crate) fn first_report(
        &self,
        earlier: u64,
        switches: Switches,
        excused: Option<&str>,
    ) -> Option<String> {
        #[cfg(feature = "sim")]
        if let Some(machine) = self.machine() {
            // Two switches do as tinygrad does, where the simulator advises otherwise.
            let is_asked_for = |report: &sim::Report| {
                report.severity == sim::Severity::Warning
                    && (report.rule == "K17" && switches.contains(Switches::RUNTIME_MODE_0)
                        || report.rule == "P25" && switches.contains(Switches::TINYGRAD_WAVES))
            };
            let mut reports = machine.reports_since(earlier).into_iter();
            let first =
                reports.find(|report| Some(report.rule) != excused && !is_asked_for(report));
            return first.map(|report| report.to_string());
        }
        None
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

    /// The GPUs of this kind that are on the PCI bus but not among [`devices`](Self::devices), such
    /// as a card that is passed to a virtual machine, or that failed to start. Those that are only
    /// hidden from this process are not among them.
    pub fn unlisted(&self) -> Vec<UnlistedGpu> {
        self.0.driver.unlisted()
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
        self.expect_same_process()?;
        let mut open = lock(&self.0.open);
        if let Some(shared) = open.get(&index).and_then(Weak::upgrade) {
            return Ok(Device(shared));
        }
        let device = self.open_with(index, self.switches()?)?;
        open.insert(index, Arc::downgrade(&device.0));
        Ok(device)
    }

    /// Guards the buffers that its devices allocate from now on, or stops doing so. `HCQ_GUARD=1`
    /// guards them from the start. It is for finding bugs, and makes allocating and waiting slow.
    ///
    /// A kernel that writes even one byte outside a guarded buffer causes [`Error::Overrun`]. That
    /// comes from reading the buffer, from [`Queue::synchronize`](crate::Queue::synchronize) and from
    /// [`Device::check`], from then on. On AMD, any access to the page after the buffer is an
    /// [`Error::Fault`] that names it, as is one to any of the last 1,024 buffers that were dropped.
    ///
    /// ```
    /// # use hcq::{Error, Grid, Platform};
    /// let platform = Platform::new_sim(Default::default())?;
    /// platform.set_guarded(true);
    /// let gpu = platform.open(0)?;
    /// # let add_one = gpu.load(include_bytes!("../../kernels/suite.hsaco"))?.kernel("add_one")?;
    /// let (three, mut list) = (gpu.upload(&[0f32; 3])?, gpu.compute_list());
    /// let four = gpu.upload(&[0f32; 4])?;
    /// // SAFETY: the fourth work-item writes past `three`, but only into the slack after it.
    /// unsafe { list.exec(&add_one, Grid::linear(1, 4), (&three, &four)) }?;
    /// let mut queue = gpu.compute_queue()?;
    /// queue.submit(&mut list)?;
    /// let outcome = queue.synchronize(std::time::Duration::from_secs(60));
    /// assert!(matches!(outcome, Err(Error::Overrun { len: 12, offset: 12, .. })));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set_guarded(&self, guarded: bool) {
        self.guard().set(guarded);
    }

    /// Whether new buffers are [guarded](Self::set_guarded).
    pub fn is_guarded(&self) -> bool {
        self.guard().is_on()
    }

    pub(crate) fn guard(&self) -> &Guard {
        &self.0.guard
    }

    /// Opens a GPU as a device of its own, which is not equal to the one that `open` gives.
    pub(crate) fn open_with(&self, index: usize, switches: Switches) -> Result<Device> {
        self.expect_same_process()?;
        self.guard().expect_valid_setting()?;
        let device = Device::new(self.clone(), index, self.0.driver.open(index, switches)?);
        device.load_builtins_early();
        Ok(device)
    }

    fn expect_same_process(&self) -> Result<()> {
        self.0.opened_in.get_or_init(ForkGuard::new).check()
    }

    pub(crate) fn switches(&self) -> Result<Switches> {
        self.0.switches.clone()
    }

    /// The sysfs and procfs of the machine that has these devices.
    #[allow(dead_code, reason = "only some features read them")]
    pub(crate) fn files(&self) -> &dyn Files {
        self.0.driver.files()
    }

    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    pub(crate) fn names(&self) -> &Arc<Names> {
        &self.0.names
    }

    pub(crate) fn watcher(&self) -> &Arc<Watcher> {
        &self.0.watcher
    }

    /// The devices that are open, unless another thread is just opening one.
    pub(crate) fn open_devices(&self) -> Vec<Device> {
        let Ok(open) = self.0.open.try_lock() else { return Vec::new() };
        open.values().filter_map(Weak::upgrade).map(Device).collect()
    }

    /// Adds names, and the work that was unfinished, to a fault or a timeout.
    #[cold]
    pub(crate) fn explain(&self, mut error: Error) -> Error {
        match &mut error {
            // A wait with no time is a poll, and must stay cheap.
            Error::Timeout(timeout) if !timeout.after.is_zero() => {
                let unfinished = self.queues().unfinished();
                for queue in &mut timeout.queues {
                    queue.work = unfinished
                        .iter()
                        .find(|(name, _)| **name == queue.name)
                        .map(|(_, work)| work.clone());
                    queue
                        .packets
                        .iter_mut()
                        .for_each(|packet| self.names().annotate(&mut packet.text));
                }
            }
            Error::Fault { device, fault, context, .. } => {
                let buffer = if let Fault::Memory { page, .. } = fault {
                    self.names().describe_page(*page)
                } else {
                    None
                };
                let own = self
                    .queues()
                    .unfinished()
                    .into_iter()
                    .filter(|(queue, _)| queue.split(' ').next() == Some(device));
                let work = own.map(|(queue, work)| format!("{queue} was on {work}"));
                let stopped = self.open_devices().into_iter().find(|it| it.info().name == *device);
                let cause = stopped.and_then(|it| it.0.backend.explain(fault));
                *context = buffer
                    .into_iter()
                    .chain(cause)
                    .chain(work)
                    .reduce(|text, more| text + "; " + &more);
            }
            _ => {}
        }
        error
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
