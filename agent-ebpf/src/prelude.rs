//! What every BPF object needs.

#[allow(dead_code, reason = "not every object reads registers")]
pub const IS_X86: bool = matches!(env!("AYA_BPF_TARGET_ARCH").as_bytes(), b"x86_64");

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier rejects an endless loop, so a program that can panic never loads.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
