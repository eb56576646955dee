//! The kernel functions whose own work is to call the handlers of interrupts. Pure.

use wildmatch::WildMatch;

/// Globs of the functions that enclose the tracepoints around an interrupt handler. A false match
/// only keeps interrupts from being subtracted from that function's counts.
const DISPATCHERS: [&str; 9] = [
    "*softirq*",
    "*local_bh_enable*",
    "*irq_exit*",
    "*handle_irq*",
    "handle_*_irq",
    "*handle_domain_*",
    "*sysvec_*",
    "*common_interrupt",
    "do_interrupt_handler",
];

pub fn serves_interrupts(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name);
    DISPATCHERS.iter().any(|glob| WildMatch::new(glob).matches(stem))
}

#[test]
fn a_handler_is_no_dispatcher() {
    let dispatchers = [
        "handle_softirqs",
        "__handle_irq_event_percpu",
        "handle_percpu_devid_irq",
        "do_softirq.part.0",
    ];
    assert!(dispatchers.into_iter().all(serves_interrupts));
    assert!(
        !["net_rx_action", "hrtimer_interrupt", "tcp_sendmsg"].into_iter().any(serves_interrupts)
    );
}
