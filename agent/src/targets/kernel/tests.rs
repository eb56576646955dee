use super::*;

const KALLSYMS: &str = "\
    ffffffff81000000 T __pfx_vfs_read\n\
    ffffffff81000010 T vfs_read\n\
    ffffffff81000100 t vfs_read.part.0\n\
    ffffffff81000200 t walk.isra.0\n\
    ffffffff81000300 t walk.constprop.1\n\
    ffffffff81000400 t walker\n\
    ffffffff81000500 t show\n\
    ffffffff81000600 T __do_sys_getpid\n\
    ffffffff81000600 T __x64_sys_getpid\n\
    ffffffff81000700 t vfs_notrace\n\
    ffffffff81000800 T do_int3\n\
    ffffffff81000900 t tail.part.0\n\
    ffffffff81000a00 t vfs_read.cold\n\
    ffffffff81000a40 t walk.isra.0.cold\n\
    ffffffff81000a80 T _etext\n\
    ffffffff82000000 D jiffies\n\
    ffffffff82000008 d walker\n\
    ffffffff83000000 T _sinittext\n\
    ffffffff83000100 T start_kernel\n\
    ffffffffc0000000 t show\t[nf_nat]\n\
    ffffffffc0100000 t bpf_prog_3b185187f1855c4c_xdp_lb\t[bpf]\n";
const BLACKLIST: &str = "0xffffffff81000800-0xffffffff81000900\tdo_int3\n";
const NAMES: &str = "vfs_read\nvfs_read.part.0\nwalk.isra.0\n__do_sys_getpid\nshow [nf_nat]\n";
const SITES: &str = "ffffffff81000014 vfs_read\nffffffff81000104 vfs_read.part.0\n\
    ffffffff81000204 walk.isra.0\nffffffff81000604 __do_sys_getpid\n\
    ffffffff81000780 __ftrace_invalid_address___128\nffffffffc0000004 show [nf_nat]\n";

fn kernel_with(kallsyms: &str, traceable: &str) -> KernelFunctions {
    KernelFunctions {
        traceable: Some(Traceable::parse(traceable)).into(),
        btf: None.into(),
        ..KernelFunctions::new(
            Kallsyms::read(kallsyms.as_bytes(), |_| true).unwrap(),
            Blacklist::parse(BLACKLIST),
        )
    }
}

fn resolve(kernel: &KernelFunctions, text: &str) -> Result<(Vec<KernelFunction>, Vec<String>)> {
    kernel.resolve(&KernelSpec::parse_list(text)?[0], 4, false)
}

fn names(kernel: &KernelFunctions, text: &str) -> Vec<String> {
    resolve(kernel, text).unwrap().0.into_iter().map(|function| function.name).collect()
}

#[test]
fn lists_are_read_as_people_type_and_paste_them() {
    let specs = KernelSpec::parse_list(" a*, nf-nat : b,,ffffffff81000010,add\r\n").unwrap();
    let specs: Vec<_> = specs.iter().map(ToString::to_string).collect();
    assert_eq!(specs, ["a*", "nf_nat:b", "0xffffffff81000010", "add"]);
}

#[test]
fn each_form_finds_its_functions() {
    for traceable in [NAMES, SITES] {
        let kernel = kernel_with(KALLSYMS, traceable);
        for (text, expected) in [
            ("vfs_read", &["vfs_read"][..]),
            ("*vfs_rea?", &["vfs_read"]),
            ("vfs_*", &["vfs_read"]),
            ("vfs_read.part.0", &["vfs_read.part.0"]),
            ("vfs_notrace", &["vfs_notrace"]),
            ("walk", &["walk.isra.0", "walk.constprop.1"]),
            ("walk.isra.0", &["walk.isra.0"]),
            ("*sys_getpid", &["__do_sys_getpid"]),
            ("__x64_*", &["__x64_sys_getpid"]),
            ("nf-nat:show", &["show"]),
            ("vmlinux:show", &["show"]),
            ("0xffffffff81000500", &["show"]),
            ("show@0xffffffff81000500", &["show"]),
            ("ffffffff81000014", &["vfs_read"]),
        ] {
            assert_eq!(names(&kernel, text), expected, "{text}");
        }
    }
}

#[test]
fn a_function_knows_its_parts_and_namesakes() {
    let kernel = kernel_with(KALLSYMS, "show\nshow [nf_nat]\nvfs_read\n");
    let range =
        |start: u64, end: u64| Address(0xffff_ffff << 32 | start)..Address(0xffff_ffff << 32 | end);
    let (read, notes) = resolve(&kernel, "vfs_*").unwrap();
    assert_eq!(notes, ["vfs_*: skipped 1 of 2, which cannot be traced"]);
    assert_eq!(read[0].code, Some(range(0x8100_0010, 0x8100_0100)));
    assert_eq!(read[0].cold, [range(0x8100_0a00, 0x8100_0a40)]);
    assert!(read[0].inlined && !read[0].is_duplicate);

    let walks = resolve(&kernel, "walk").unwrap().0;
    assert_eq!([walks[0].cold.len(), walks[1].cold.len()], [1, 0]);
    assert!(resolve(&kernel, "walker").unwrap().0[0].is_duplicate);
    assert_eq!(names(&kernel, "sho?"), ["show", "show"]);
}

#[test]
fn refusals_name_their_cause() {
    let kernel = kernel_with(KALLSYMS, NAMES);
    for (text, message) in [
        ("show", "0xffffffff81000500 (vmlinux), 0xffffffffc0000000 (nf_nat)"),
        ("vfs_raed", "did you mean vfs_read?"),
        ("nothing", "inlined everywhere"),
        ("sys_getpid", "write -k __x64_sys_getpid"),
        ("tail", "write -k tail.part.0"),
        ("vfs_read.cold", "write -k vfs_read"),
        ("__pfx_vfs_read", "write -k vfs_read"),
        ("jiffies", "is data"),
        ("start_kernel", "freed after boot"),
        ("do_int3", "kprobes are barred"),
        ("xdp_lb", "use -b"),
        ("bpf_prog_3b185187f1855c4c_xdp_lb", "with -b"),
        ("veth:show", "no module veth"),
        ("nf_nat:vfs_read", "did you mean vmlinux:vfs_read?"),
        ("0xffffffff81000030", "32 bytes into vfs_read"),
        ("0xffffffff81000a00", "never called"),
        ("0xffffffff82000000", "no kernel function is at"),
        ("0x1000", "no kernel address"),
        ("start_*", "can be traced"),
        ("zz*", "no kernel function matches"),
        ("/bin/sh:main", "use -u"),
        ("show@0xffffffff81000010", "show is not at"),
        ("show@", "-k takes"),
        ("a:b:c", "-k takes"),
        (" ,", "names no function"),
    ] {
        let error = resolve(&kernel, text).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
    let error = kernel.resolve(&KernelSpec::parse_list("*").unwrap()[0], 3, false).unwrap_err();
    assert!(error.to_string().contains("4 kernel functions, and a run takes at most 3"), "{error}");
}

#[test]
fn a_glob_passes_over_what_ftrace_lists_but_neither_fentry_nor_a_kprobe_takes() {
    let kernel = kernel_with(KALLSYMS, "do_int3\n__do_sys_getpid\n");
    assert_eq!(names(&kernel, "*do_*"), ["__do_sys_getpid"]);
}

#[test]
fn names_work_while_addresses_are_hidden() {
    let hidden: Vec<_> = KALLSYMS.lines().map(|line| format!("{:016}{}", 0, &line[16..])).collect();
    let kernel = kernel_with(&hidden.join("\n"), SITES);
    assert_eq!(resolve(&kernel, "vfs_read").unwrap().0[0].code, None);
    assert_eq!(names(&kernel, "vfs_*"), ["vfs_read"]);
    assert_eq!(names(&kernel, "nf_nat:show"), ["show"]);
    for (text, message) in [
        ("show", "nf_nat:show"),
        ("vmlinux:show", "kptr_restrict"),
        ("0xffffffff81000010", "kptr_restrict"),
        ("start_kernel", "freed"),
    ] {
        let error = resolve(&kernel, text).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn a_listing_matches_anywhere_in_any_case() {
    let kernel = kernel_with(KALLSYMS, SITES);
    let rows = kernel.list(None, &Pattern::search("FS_"));
    let rows: Vec<_> = rows.iter().map(|row| (row.name, row.probeable)).collect();
    assert_eq!(
        rows,
        [
            ("vfs_notrace", Probeable::NotListed),
            ("vfs_read", Probeable::Yes),
            ("vfs_read.part.0", Probeable::Yes)
        ]
    );
}

#[test]
fn force_takes_one_helper_by_name_and_nothing_that_can_hang() {
    let kallsyms = "\
        ffffffff81000000 T _raw_spin_lock\n\
        ffffffff81000100 t lookup_elem_raw.isra.0\n\
        ffffffff81000200 T lookup_one\n\
        ffffffff81000300 T plain_alias\n\
        ffffffff81000300 T native_queued_spin_lock_slowpath\n\
        ffffffff81000400 t armv8pmu_read_counter\n\
        ffffffff81000500 t read_hpet\n\
        ffffffff81000600 T bpf_loop\n\
        ffffffff81000700 T bpf_ktime_get_ns\n";
    let kernel = kernel_with(kallsyms, "lookup_elem_raw.isra.0\nlookup_one\nbpf_loop\n");
    let forced = |text| kernel.resolve(&KernelSpec::parse_list(text).unwrap()[0], 4, true);
    for (text, cause) in [
        ("_raw_spin_lock", "deadlock"),
        ("lookup_elem_raw", "deadlock"),
        ("plain_alias", "deadlock"),
        ("0xffffffff81000000", "deadlock"),
        ("armv8pmu_read_counter", "PMU's driver"),
        ("read_hpet", "clock"),
    ] {
        let error = forced(text).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("--force"), "{text}: {error}");
    }
    assert_eq!(forced("lookup_*").unwrap().1, ["lookup_*: skipped 1 of 2, which cannot be traced"]);
    let rows = kernel.list(None, &Pattern::search("read_counter"));
    assert_eq!(rows[0].probeable, Probeable::No(Obstacle::Unsafe(Hazard::Counters)));

    assert!(resolve(&kernel, "bpf_loop").unwrap_err().to_string().contains("--force"));
    assert!(forced("bpf_l*").is_err());
    let taken = ["bpf_loop", "bpf_loop", "bpf_ktime_get_ns"].map(|name| forced(name).is_ok());
    assert_eq!(taken, [true, true, false]);
}
