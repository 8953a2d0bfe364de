//! The CUDA backend on a real GPU. Without one, the tests show as ignored, with the reason.

mod foreign;
mod images;
mod replay;
mod stalls;
mod trouble;

use std::time::Duration;

use assert_cmd::Command;
use hcq::conformance::{self, Setup, Status};
use hcq::{Buffer, ComputeList, Device, Kernel, Memory};
use libtest_mimic::{Arguments, Completion, Failed, Trial};

const TIMEOUT: Duration = Duration::from_secs(30);
const SUITE: &[u8] = include_bytes!("../../kernels/suite.ptx");
const OWN: &[u8] = include_bytes!("kernels.ptx");

type Verdict = Result<Completion, Failed>;
type Test = (&'static str, fn(&Device) -> Verdict);

const PASSED: Verdict = Ok(Completion::Completed);

#[macro_export]
#[doc(hidden)]
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[$crate::Test] = &[$((stringify!($test), $test)),*];
    };
}

fn main() {
    trouble::run_child_if_asked();
    let own =
        [foreign::TESTS, images::TESTS, replay::TESTS, stalls::TESTS, trouble::TESTS].concat();
    let mut trials = vec![Trial::test("a_missing_gpu_is_a_clear_error", missing_gpu)];
    trials.extend(own.into_iter().map(|(name, test)| on_gpu(name.into(), test)));
    trials.extend(conformance::tests().map(|test| {
        on_gpu(format!("conformance::{}", test.name()), move |gpu| conform(gpu, test))
    }));
    // One test's long kernel would hold up another's module load.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit();
}

fn on_gpu(name: String, test: impl FnOnce(&Device) -> Verdict + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match Device::open("cuda:0") {
        Ok(gpu) => test(&gpu),
        Err(hcq::Error::Unavailable { cause, .. }) => Ok(Completion::ignored_with(cause)),
        Err(other) => Err(other.into()),
    })
}

fn conform(gpu: &Device, test: &conformance::Test) -> Verdict {
    let mut setup = Setup::new(gpu.clone());
    setup.peer = gpu.next_peer()?;
    let outcome = test.run(&setup);
    match outcome.status {
        Status::Pass => PASSED,
        Status::Skip => Ok(Completion::ignored_with(outcome.detail)),
        _ => Err(outcome.detail.into()),
    }
}

fn missing_gpu() -> Result<(), Failed> {
    let commands = ["info", "doctor", "conform", "bench copy", "bench host-copy", "bench latency"];
    for words in commands {
        let output = Command::new(env!("CARGO_BIN_EXE_hcq"))
            .args(words.split(' ').chain(["--device", "cuda:0"]))
            .env("CUDA_VISIBLE_DEVICES", "")
            .timeout(TIMEOUT)
            .output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        assert_eq!(output.status.code(), Some(1), "{words}: {said}");
        assert!(said.contains("CUDA") && !said.contains("panicked"), "{words}: {said}");
    }
    Ok(())
}

fn kernel(gpu: &Device, image: &[u8], name: &str) -> hcq::Result<Kernel> {
    gpu.load(image)?.kernel(name)
}

fn words(gpu: &Device, memory: Memory, words: &[u32]) -> hcq::Result<Buffer> {
    let buffer = gpu.alloc(size_of_val(words), memory)?;
    buffer.write(0, words)?;
    Ok(buffer)
}

fn run(gpu: &Device, list: &mut ComputeList) -> hcq::Result<()> {
    let mut queue = gpu.compute_queue()?;
    queue.submit(list)?;
    queue.synchronize(TIMEOUT)
}
