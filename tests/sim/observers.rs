//! A caller's code that the machine runs, and reports after the hundredth.

use std::panic::resume_unwind;

use crate::client::packets::*;
use crate::client::*;

/// Makes calls and sends a packet, each with a warning, and checks that all took full effect.
fn work_with_warnings(client: &Client) {
    let page = client.buffer(4096, GTT);
    let mut plan = client.plan(SDMA);
    plan.read_pointer = plan.write_pointer + 8;
    let queue = client.create(plan).unwrap();
    queue.start(&copy(page.address + 4, page.address, 8));
    eventually(|| queue.is_done());
    client.destroy(&queue).unwrap();
    client.expect(&["Q6?", "S4?"]);
}

#[test]
fn a_panicking_observer_changes_nothing() {
    let client = Client::ready("");
    client.machine.on_trace(|_| resume_unwind(Box::new(())));
    client.machine.on_report(|_| resume_unwind(Box::new(())));
    work_with_warnings(&client);
}

#[test]
#[cfg(feature = "cli")]
fn a_panicking_subscriber_changes_nothing() {
    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

    struct Panicking;
    impl<S: tracing::Subscriber> Layer<S> for Panicking {
        fn on_event(&self, _: &tracing::Event<'_>, _: Context<'_, S>) {
            resume_unwind(Box::new(()));
        }
    }
    let subscriber = tracing_subscriber::registry().with(Panicking);
    tracing::subscriber::with_default(subscriber, || work_with_warnings(&Client::ready("")));
}

#[test]
fn a_panic_while_deciding_fails_only_that_call() {
    let client = Client::ready("");
    client.machine.fail_calls(|name| (name == "GET_VERSION").then(|| resume_unwind(Box::new(()))));
    assert_eq!(client.call(GET_VERSION, [0; 2]), Err(Errno::EIO));
    work_with_warnings(&client);
}

#[test]
fn a_new_report_is_found_however_many_came_before() {
    let client = Client::ready("");
    (0..250).for_each(|handle| _ = client.free(handle));
    let count = client.machine.report_count();
    assert_eq!((count, client.machine.reports().len()), (250, 100));
    assert_eq!(client.machine.reports_since(count), []);
    client.free(0x777).unwrap_err();
    let [report] = &client.machine.reports_since(count)[..] else { panic!("one is new") };
    assert!(report.message.contains("0x777"));
}
