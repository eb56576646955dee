//! A BPF program that reads a small map on one line, and a large one on another.

#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "a map's value is reached by a pointer")]
#![expect(non_upper_case_globals, reason = "the kernel shows these names")]

#[path = "../../../../agent-ebpf/src/prelude.rs"]
mod prelude;

use core::{ffi::c_void, mem::transmute};

use aya_ebpf::{
    bindings::{
        bpf_func_id::BPF_FUNC_map_lookup_elem,
        xdp_action::{XDP_DROP, XDP_PASS},
    },
    btf_maps::{Array, HashMap, PerCpuArray},
    helpers::generated::bpf_get_prandom_u32,
    macros::{btf_map, xdp},
    programs::XdpContext,
};

const CLASSES: usize = 4;
const FLOWS: usize = 1 << 15;

type Value = [u64; 8];
type Lookup = unsafe extern "C" fn(map: *const c_void, key: *const u32) -> *const Value;

#[btf_map]
static hot: Array<Value, CLASSES> = Array::new();

/// Whoever loads the program fills it.
#[btf_map]
static flows: HashMap<u32, Value, FLOWS> = HashMap::new();

#[btf_map]
static per_cpu: PerCpuArray<Value, CLASSES> = PerCpuArray::new();

/// What `addresses` is asked, and then its answers.
#[unsafe(no_mangle)]
static mut EXCHANGE: [u64; 5] = [0; 5];

/// BTF gives inlined code its own line, so all of a lookup is in a macro that has its caller's.
#[collapse_debuginfo(yes)]
macro_rules! lookup {
    ($map:ident, $key:ident) => {
        // SAFETY: a helper is called by its number, and this one takes a map and a key.
        unsafe {
            let helper = transmute::<usize, Lookup>(BPF_FUNC_map_lookup_elem as usize);
            helper((&raw const $map).cast(), &raw const $key)
        }
    };
}

#[collapse_debuginfo(yes)]
macro_rules! sum_of {
    ($map:ident[$key:ident]) => {{
        let value = lookup!($map, $key);
        if value as usize == 0 {
            0
        } else {
            // SAFETY: the helper has returned a value of the map.
            let [a, b, c, d, e, f, g, h] = unsafe { *value };
            a + b + c + d + e + f + g + h
        }
    }};
}

#[xdp]
fn two_maps(_: XdpContext) -> u32 {
    // SAFETY: the helper has no preconditions.
    let flow = unsafe { bpf_get_prandom_u32() } % FLOWS as u32;
    let class = flow % CLASSES as u32;
    let limit = sum_of!(hot[class]);
    let bytes = sum_of!(flows[flow]);
    if bytes > limit { XDP_DROP } else { XDP_PASS }
}

/// Tells where the values of one key are, as the kernel's own lookups find them.
#[xdp]
fn addresses(_: XdpContext) -> u32 {
    // SAFETY: its one caller waits for the answers.
    let flow = unsafe { EXCHANGE[0] } as u32;
    let class = flow % CLASSES as u32;
    let values = [lookup!(hot, class), lookup!(flows, flow), lookup!(per_cpu, class)];
    // SAFETY: as above.
    unsafe {
        EXCHANGE[1] = values[0] as u64;
        EXCHANGE[2] = values[1] as u64;
        EXCHANGE[3] = values[2] as u64;
        EXCHANGE[4] = (&raw const EXCHANGE) as u64;
    }
    XDP_PASS
}
