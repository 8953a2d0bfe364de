//! `hcq sim`, and through it the driver's Linux side. Where the system forbids the mechanism the
//! tests are skipped, with the reason.

#[path = "../common/command.rs"]
mod command;
#[path = "../common/mod.rs"]
mod common;
mod sim_guests;

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use command::{HCQ, Run, assert_suite_passed, unwatched, watched};
use common::{assert_mentions, ending_of, eventually};
use hcq::sim::{Config, Machine};
use libtest_mimic::{Arguments, Completion, Trial};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sim_guests::GUEST;

const FORBIDDEN: &str = "this system does not let a program be run on the virtual GPU";

macro_rules! named {
    ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn())),*] };
}

mod as_hardware;

fn main() {
    if let Ok(guest) = std::env::var(GUEST) {
        return sim_guests::be(&guest);
    }
    let tests = named![
        conform_on_the_latest_linux,
        conform_on_linux_6_12,
        conform_on_linux_6_1,
        conform_with_a_small_bar,
        destructive_tests_get_a_new_process_each,
        ordinary_tools_see_the_files,
        the_exit_status_is_passed_on,
        signals_are_passed_on,
        ending_children_fail_no_call,
        no_process_is_left_behind,
        killing_either_of_its_processes_ends_all_descendants,
        an_exit_or_an_exec_frees_what_a_process_had,
        kfd_serves_threads_and_not_heirs,
        a_sleeper_blocks_nobody_and_wakes_for_a_signal,
        kernels_reach_the_programs_own_pages,
        rocm_is_told_to_use_gtt_unless_the_user_has_chosen,
        a_panicking_observer_fails_no_call,
        broken_rules_are_reported,
        a_race_is_reported_and_shuffling_shows_it,
        the_trace_has_ioctls_and_packets,
        failures_of_its_own_are_explained,
        a_trace_that_does_not_fit_leaves_the_old_one,
        strict_fails_a_program_that_breaks_a_rule,
        a_program_that_waits_for_what_is_not_modelled_is_ended,
        a_fault_names_the_kernel_of_any_client,
        a_repeated_warning_is_shown_once,
        f22_a_job_that_was_given_the_second_gpu_never_touches_the_first,
        f22_an_empty_list_gives_no_gpu_and_is_named,
    ];
    let refusal =
        Some(sim("", &["true"]).err).filter(|err| err.contains(FORBIDDEN) && !system_allows_it());
    let trials = tests.into_iter().chain(as_hardware::TESTS).map(|(name, test)| {
        let refusal = refusal.clone();
        Trial::ignorable_test(name, move || match refusal {
            Some(reason) => Ok(Completion::ignored_with(reason.trim())),
            None => {
                test();
                Ok(Completion::Completed)
            }
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

/// Whether the system allows what `hcq sim` needs. It is found out without `hcq`, whose refusal
/// might come from a bug in its own filter.
fn system_allows_it() -> bool {
    let takes_a_filter = || {
        let code = (libc::BPF_RET | libc::BPF_K) as u16;
        let mut allow = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
        let program = libc::sock_fprog { len: 1, filter: &mut allow };
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let _ = nix::sys::prctl::set_no_new_privs();
        // SAFETY: the call copies the program, which allows everything and binds only this thread.
        let listener = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        listener >= 0 && nix::unistd::close(listener as i32).is_ok()
    };
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let highest_scope = if nix::unistd::geteuid().is_root() { 2 } else { 1 };
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
        && yama.trim().parse().unwrap_or(0) <= highest_scope
        && std::fs::File::options().read(true).write(true).open("/proc/self/mem").is_ok()
        && std::thread::spawn(takes_a_filter).join().unwrap()
}

fn command(flags: &str, program: &[&str]) -> Command {
    let mut command = unwatched(&format!("sim {flags} --"));
    command.env("LC_ALL", "C").env("TESTS", std::env::current_exe().unwrap()).args(program);
    command
}

fn sim(flags: &str, program: &[&str]) -> Run {
    Run::of(&mut watched(command(flags, program)))
}

fn shell(script: &str) -> Run {
    sim("", &["sh", "-ec", script])
}

/// Runs guests one after another on one machine.
fn guests(names: &str) -> Run {
    shell(&format!("for name in {names}; do {GUEST}=$name \"$TESTS\"; done"))
}

/// Starts a script, and waits for the process id that it prints.
fn started(script: &str) -> (Child, String) {
    let mut child = command("", &["sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let pid = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (child, pid)
}

fn signal(child: &mut Child, signal: Signal) -> ExitStatus {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
    ending_of(child)
}

fn conform(flags: &str, skipped: &[&str]) {
    let out =
        sim(flags, &[HCQ, "conform", "--device", "amd:0", "--json", "--timeout", "60"]).clean();
    let report: serde_json::Value = serde_json::from_str(&out).unwrap();
    assert_eq!((&report["device"], &report["virtual"]), (&"amd:0".into(), &true.into()));
    assert_suite_passed(&report, &[skipped, &["copy_past_4_gib"]].concat());
}

/// As on a card, they stop the very device that was named.
fn destructive_tests_get_a_new_process_each() {
    let program = [HCQ, "conform", "--device", "amd:0", "--destructive", "--timeout", "60", "ne"];
    let run = sim("--chip gfx1102", &program);
    let passes = ["virtual gfx1102", "pass  trap_never_signals", "and the GPU went on"];
    assert_mentions(&run.out, &passes);
    assert_mentions(&run.err, &["the kernel trapped"]);
    assert_eq!(run.status.code(), Some(0), "{}", run.out);
}

fn conform_on_the_latest_linux() {
    conform("", &[]);
}

fn conform_on_linux_6_12() {
    conform("--kernel 6.12", &[]);
}

fn conform_on_linux_6_1() {
    conform("--kernel 6.1", &["bad_address_faults"]);
}

fn conform_with_a_small_bar() {
    let peers = ["cross_device_copy_bandwidth", "peer_copy", "peer_copy_to_kernel", "peer_kernel"];
    conform("--small-bar", &peers);
}

fn ordinary_tools_see_the_files() {
    let nodes = "/sys/class/kfd/kfd/topology/nodes";
    assert_eq!(sim("--gpus 3", &["ls", nodes]).clean(), "0\n1\n2\n3\n");
    let script = format!(
        "test -c /dev/kfd -a -w /dev/kfd -a -L /sys/class/kfd/kfd -a ! -e /dev/dri/renderD130
         ls -l /dev/dri >/dev/null
         stat -c %t:%T /dev/dri/renderD129
         readlink -f {nodes}
         find {nodes} -name gpu_id | wc -l
         cd /sys; grep -h hcq_virtual class/kfd/kfd/topology/nodes/[01]/properties
         if (echo 1 >{nodes}/1/gpu_id) 2>/dev/null; then echo written; fi"
    );
    let expected = "e2:81\n/sys/devices/virtual/kfd/kfd/topology/nodes\n3\nhcq_virtual 1\n";
    assert_eq!(shell(&script).clean(), expected);
}

fn the_exit_status_is_passed_on() {
    assert_eq!(shell("exit 42").status.code(), Some(42));
    assert_eq!(shell("kill -TERM $$").status.signal(), Some(libc::SIGTERM));
    assert_eq!(shell("kill -PIPE $$").status.signal(), Some(libc::SIGPIPE));
}

fn signals_are_passed_on() {
    let (mut child, _) = started("trap 'exit 7' TERM; sleep 600 & echo $$; wait");
    assert_eq!(signal(&mut child, Signal::SIGTERM).code(), Some(7));
}

fn ending_children_fail_no_call() {
    shell("for round in $(seq 500); do true & true & [ -e / ]; [ -e /dev/kfd ]; done").clean();
}

fn no_process_is_left_behind() {
    let orphan = shell("{ (sleep 600 & echo $!; wait) & } | head -n 1").clean();
    assert!(!Path::new("/proc").join(orphan.trim()).exists());

    let (mut child, program) = started("echo $$; exec sleep 600");
    signal(&mut child, Signal::SIGKILL);
    eventually(|| std::fs::read_link(format!("/proc/{program}/exe")).is_err());
}

fn killing_either_of_its_processes_ends_all_descendants() {
    for kills_the_server in [false, true] {
        let (mut child, pids) =
            started("sleep 600 & a=$!; (setsid sleep 600 & echo $PPID $a $!); wait");
        let pids = Vec::from_iter(pids.split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap())));
        let program_of = |pid: &Pid| std::fs::read_link(format!("/proc/{pid}/exe"));
        let server = program_of(&pids[0]).unwrap();
        // One that is still loading would die by itself without a server.
        let maps_of = |pid| std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let is_loaded = |maps: String| maps.contains("/sleep") && maps.contains("/libc.so");
        eventually(|| pids[1..].iter().map(maps_of).all(is_loaded));
        assert!(server.ends_with("hcq"));
        kill(
            if kills_the_server { pids[0] } else { Pid::from_raw(child.id() as i32) },
            Signal::SIGKILL,
        )
        .unwrap();
        assert_eq!(ending_of(&mut child).signal(), Some(libc::SIGKILL));
        eventually(|| pids.iter().all(|pid| program_of(pid).is_err()));
    }
}

fn a_trace_that_does_not_fit_leaves_the_old_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "earlier").unwrap();
    // The limit binds the virtual GPU's files too, so the guest makes only calls that need none.
    let script = r#"trap '' XFSZ; ulimit -f 1; exec "$0" sim --trace "$1" -- "$2""#;
    let mut limited = Command::new("sh");
    limited.args(["-c", script, HCQ]).arg(file.path()).arg(std::env::current_exe().unwrap());
    limited.env(GUEST, "break_a_rule");
    assert_mentions(
        &Run::of(&mut watched(limited)).ended_with(125).err,
        &["--trace: cannot write", "too large"],
    );
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "earlier");
}

fn strict_fails_a_program_that_breaks_a_rule() {
    let status = |script: &str| sim("--strict", &["sh", "-c", script]).status.code();
    assert_eq!(status("true"), Some(0));
    assert_eq!(status(&format!("{GUEST}=break_a_rule \"$TESTS\"")), Some(123));
    assert_eq!(status(&format!("{GUEST}=break_a_rule \"$TESTS\"; exit 9")), Some(9));
}

fn a_program_that_waits_for_what_is_not_modelled_is_ended() {
    let wait_after = |flags, guest| {
        sim(flags, &["sh", "-c", &format!("{GUEST}={guest} \"$TESTS\"; sleep 1000")])
    };
    let ended = wait_after("", "export_a_buffer").ended_with(122);
    assert_mentions(ended.err.lines().last().unwrap(), &["ended the program", "EXPORT_DMABUF"]);
    let ended = wait_after("", "sample_an_image").ended_with(122);
    assert_mentions(ended.err.lines().last().unwrap(), &["does not run image", "kernel \"image\""]);
    // A card would hang here too, so only --strict ends it.
    assert_mentions(&wait_after("--strict", "halt").ended_with(123).err, &["halted for good"]);
    guests("export_a_buffer").ended_with(0);
}

fn a_fault_names_the_kernel_of_any_client() {
    assert_mentions(&guests("stray").err, &["page fault", "is the kernel \"stray\"", "offset +0x"]);
}

fn an_exit_or_an_exec_frees_what_a_process_had() {
    guests("hoard_and_exit hoard_and_exec hoard").clean();
}

fn kfd_serves_threads_and_not_heirs() {
    guests("inherit").clean();
}

fn a_sleeper_blocks_nobody_and_wakes_for_a_signal() {
    guests("sleep").clean();
}

fn kernels_reach_the_programs_own_pages() {
    guests("own_pages").clean();
}

fn rocm_is_told_to_use_gtt_unless_the_user_has_chosen() {
    const SETTING: &str = "HSA_USERPTR_FOR_PAGED_MEM";
    let [mut unset, mut chosen] = [(); 2].map(|()| command("", &["printenv", SETTING]));
    unset.env_remove(SETTING);
    chosen.env(SETTING, "1");
    assert_eq!([unset, chosen].map(|it| Run::of(&mut watched(it)).out), ["0\n", "1\n"]);
}

fn a_panicking_observer_fails_no_call() {
    let machine = Machine::new(Default::default()).unwrap();
    machine.on_trace(|_| std::panic::resume_unwind(Box::new(())));
    let mut guest = Command::new(std::env::current_exe().unwrap());
    guest.env(GUEST, "meet_panics");
    let (mut child, _supervisor) = machine.spawn(guest).unwrap();
    assert!(ending_of(&mut child).success());
}

fn broken_rules_are_reported() {
    let run = guests("break_a_rule");
    assert_eq!((run.status.code(), run.err.lines().count()), (Some(0), 3), "{}", run.err);
    assert_mentions(
        &run.err,
        &["hcq sim: error K31: no allocation has the handle 0x7", "not shown"],
    );
}

/// The doctor's first steps launch as tinygrad does. The driver's `dup` before ACQUIRE_VM is seen.
fn a_repeated_warning_is_shown_once() {
    let run = sim("--strict", &[HCQ, "doctor", "--device", "amd:0"]).ended_with(0);
    let rules = Vec::from_iter(run.err.lines().map(|line| line.split(':').nth(1).unwrap()));
    assert_eq!(rules, [" warning K17", " warning P25"]);
}

fn a_race_is_reported_and_shuffling_shows_it() {
    let race = |flags| sim(flags, &["sh", "-c", &format!("{GUEST}=race \"$TESTS\"")]);
    let checked = race("");
    assert_eq!(checked.out, "in order\n");
    assert_mentions(&checked.err, &["error P13", "GTT buffer", "dispatch 1", "CS_PARTIAL_FLUSH"]);
    assert_eq!(race("--no-hazards --shuffle 5").clean(), "overtaken\n");
}

fn the_trace_has_ioctls_and_packets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = format!("--trace {}", file.path().display());
    std::fs::write(&file, "earlier").unwrap();
    assert_eq!(sim(&flags, &["/no/such/program"]).status.code(), Some(127));
    assert_eq!(sim(&flags, &["cat", file.path().to_str().unwrap()]).status.code(), Some(2));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "earlier");
    let program = [HCQ, "conform", "--device", "amd:0", "--timeout", "60", "interleave"];
    assert_mentions(&sim(&flags, &program).clean(), &["amd:0: virtual gfx1100"]);
    let trace = std::fs::read_to_string(file.path()).unwrap();
    assert!(!trace.contains("earlier"));
    assert_mentions(
        &trace,
        &["ioctl CREATE_QUEUE", "[c0031500, ", "Dispatch {", "sdma [", "Copy {"],
    );
}

fn failures_of_its_own_are_explained() {
    for (run, status, cause) in [
        (sim("", &["/no/such/program"]), 127, "cannot run /no/such/program"),
        (sim("", &["/"]), 126, "cannot run /"),
        (sim("--trace /no/such/file", &["true"]), 125, "--trace: cannot write \"/no/such/file"),
        (sim("--kernel 5.4", &["true"]), 2, "6.1, 6.12, 7.2, latest"),
        (sim("", &[HCQ, "sim", "true"]), 125, FORBIDDEN),
    ] {
        assert_eq!(run.status.code(), Some(status), "{}", run.err);
        assert_mentions(&run.err, &[cause]);
    }
}

/// Runs the doctor as on a real machine with two cards. Gives whether it passed, and what it said.
fn doctor_with(variable: &str, value: &str) -> (bool, String, Machine) {
    let (machine, mut command) =
        (Machine::new(Config::default()).unwrap(), unwatched("doctor --device amd:0 --json"));
    command.env(variable, value).stdout(Stdio::piped());
    let (mut child, _supervisor) = machine.spawn(command).unwrap();
    let mut text = String::new();
    child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    (ending_of(&mut child).success(), text, machine)
}

fn f22_a_job_that_was_given_the_second_gpu_never_touches_the_first() {
    for variable in ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] {
        let (passed, text, machine) = doctor_with(variable, "1");
        assert!(passed && !text.contains("0000:03:00.0"), "{text}");
        assert_mentions(&text, &["amd:0 is the gfx1100 at 0000:07:00.0", variable]);
        let counters = machine.counters();
        assert_eq!(
            (counters.render_opens_by_gpu[0], counters.acquisitions_by_gpu),
            (0, vec![0, 1])
        );
    }
}

fn f22_an_empty_list_gives_no_gpu_and_is_named() {
    let (passed, text, machine) = doctor_with("ROCR_VISIBLE_DEVICES", "");
    assert!(!passed);
    assert_mentions(&text, &["ROCR_VISIBLE_DEVICES=", "leaves this process no AMD GPU"]);
    assert_eq!(machine.counters().render_opens_by_gpu, [0, 0]);
}
