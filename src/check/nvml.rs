//! An NVIDIA card's temperature and link replays, which its driver keeps out of sysfs.
//!
//! They come from NVML, the library that `nvidia-smi` uses, which is loaded if it is there.

use std::ffi::{CStr, CString, c_char, c_uint, c_void};
use std::sync::LazyLock;

const SUCCESS: c_uint = 0;
const SENSOR_GPU: c_uint = 0;
/// The temperature at which the card halves its clock to protect itself.
const THRESHOLD_SLOWDOWN: c_uint = 1;

/// An `nvmlDevice_t`, which is an opaque pointer.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Card(usize);

type Query = unsafe extern "C" fn(Card, c_uint, *mut c_uint) -> c_uint;

struct Api {
    card_at: unsafe extern "C" fn(*const c_char, *mut Card) -> c_uint,
    temperature: Query,
    threshold: Query,
    replays: unsafe extern "C" fn(Card, *mut c_uint) -> c_uint,
}

static API: LazyLock<Option<Api>> = LazyLock::new(|| {
    // SAFETY: the library belongs to NVIDIA's driver and is never unloaded. Each function is given
    // the type that nvml.h declares for it.
    unsafe {
        let library = libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_NOW).as_mut()?;
        let start: unsafe extern "C" fn() -> c_uint = function(library, c"nvmlInit_v2")?;
        let api = Api {
            card_at: function(library, c"nvmlDeviceGetHandleByPciBusId_v2")?,
            temperature: function(library, c"nvmlDeviceGetTemperature")?,
            threshold: function(library, c"nvmlDeviceGetTemperatureThreshold")?,
            replays: function(library, c"nvmlDeviceGetPcieReplayCounter")?,
        };
        (start() == SUCCESS).then_some(api)
    }
});

/// # Safety
///
/// `library` is an open handle, and `F` is the type of a pointer to the function of that name.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller promises both.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

fn fetch(call: impl FnOnce(&Api, *mut c_uint) -> c_uint) -> Option<u32> {
    let mut value = 0;
    (call(API.as_ref()?, &raw mut value) == SUCCESS).then_some(value)
}

impl Card {
    pub fn at(pci_address: &str) -> Option<Self> {
        let (address, mut card) = (CString::new(pci_address).ok()?, Self(0));
        // SAFETY: it reads the string, and fills in the handle.
        let status = unsafe { (API.as_ref()?.card_at)(address.as_ptr(), &raw mut card) };
        (status == SUCCESS).then_some(card)
    }

    pub fn celsius(self) -> Option<u32> {
        // SAFETY: the handle came from NVML, and the call fills in one number.
        fetch(|api, value| unsafe { (api.temperature)(self, SENSOR_GPU, value) })
    }

    pub fn critical_celsius(self) -> Option<u32> {
        // SAFETY: as above.
        fetch(|api, value| unsafe { (api.threshold)(self, THRESHOLD_SLOWDOWN, value) })
    }

    pub fn replays(self) -> Option<u32> {
        // SAFETY: as above.
        fetch(|api, value| unsafe { (api.replays)(self, value) })
    }
}
