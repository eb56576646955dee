//! Settings that the agent patches in before it loads a program.

/// The value of a field of the settings. It costs one instruction, and a branch on it costs nothing.
macro_rules! setting {
    ($settings:ty, $field:ident) => {
        crate::setting::at::<{ core::mem::offset_of!($settings, $field) as u32 }>()
    };
}

#[inline(always)]
pub fn at<const OFFSET: u32>() -> u64 {
    let value;
    // SAFETY: it only sets its output. It is not `pure`, or the value would take up a register.
    unsafe {
        core::arch::asm!(
            "{value} = {placeholder}",
            value = out(reg) value,
            placeholder = const agent_common::SETTING_PLACEHOLDER + OFFSET,
            options(nomem, nostack),
        );
    }
    value
}
