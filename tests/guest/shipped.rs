//! Spans and IFUNCs in Debian's own programs.

use std::fs;

use crate::{
    agent::{Results, Running, stat_command, succeed},
    running::wait_until,
    workload::Workload,
};

#[test]
fn pythons_collections_are_as_many_as_it_counts_itself() {
    const SCRIPT: &str = "import gc, posix\n\
        kept = [[n] for n in range(30000)]\n\
        gc.disable()\n\
        print(sum(it['collections'] for it in gc.get_stats()), flush=True)\n\
        posix._exit(0)";
    let (own_count, notes) = succeed(&format!(
        "spe-agent stat --from gc=usdt:python3.11:python:gc__start --to usdt:python3.11:gc__done \
         -o /tmp/gc.csv -- python3.11 -IS -c \"{SCRIPT}\""
    ));
    let results = Results::parse(&fs::read("/tmp/gc.csv").unwrap(), notes);
    let own_count: u64 = own_count.trim().parse().unwrap();
    assert!(own_count > 30);
    assert_eq!(results.calls("gc"), (own_count, 0));
}

#[test]
fn nginxs_requests_are_as_many_as_its_workers_log() {
    const SETTINGS: &str = "user root; daemon off; worker_processes 2; pid /tmp/nginx/pid; events {} \
        http { access_log /tmp/nginx/log; server { listen 127.0.0.1:8099; return 200 hi; } }";
    succeed(
        "mkdir -p /tmp/nginx /var/lib/nginx; for it in passwd group; do echo root:x:0:0:::: >> /etc/$it; done",
    );
    fs::write("/tmp/nginx/settings", SETTINGS).unwrap();
    let server = Workload::start("exec /usr/sbin/nginx -e stderr -c /tmp/nginx/settings");
    let children = format!("/proc/{0}/task/{0}/children", server.pid());
    wait_until("two workers", || {
        fs::read_to_string(&children).unwrap().split_whitespace().count() == 2
    });
    let agent = Running::start_by_default(&format!(
        "--format csv --from request=u:nginx:ngx_http_process_request \
         --to u:nginx:ngx_http_free_request -p {} --tree",
        server.pid()
    ));
    succeed("for it in $(seq 20); do wget -qO- http://127.0.0.1:8099/; done");
    wait_until("the log", || fs::read_to_string("/tmp/nginx/log").unwrap().lines().count() == 20);
    assert_eq!(agent.results().calls("request"), (20, 0));
    succeed(&format!("kill {}", server.pid()));
}

/// How many more calls of an IFUNC 700 rounds of `shapes MODE` have than 200: as it is, and with
/// `tunables` that make the command choose another implementation than the agent's shell does.
fn more_calls(function: &str, mode: &str, tunables: &str) -> [u64; 2] {
    // The guest's own shell is linked statically, unlike that of a server.
    succeed("ln -sf bash /bin/sh");
    let more_calls = [String::new(), format!("env GLIBC_TUNABLES={tunables}")].map(|tuned| {
        let [few, many] = [200, 700].map(|rounds| {
            let command = format!("{tuned} shapes {mode} {rounds}");
            let results = stat_command(&format!("-u libc:{function} -e calls"), &command, "done");
            results.rows.iter().find(|row| row.event == "calls").unwrap().count.unwrap() as u64
        });
        many - few
    });
    succeed("ln -sf busybox /bin/sh");
    more_calls
}

#[test]
fn memcpy_is_followed_to_its_implementation_for_a_command() {
    let tunables = if cfg!(target_arch = "aarch64") {
        "glibc.cpu.name=falkor"
    } else {
        "glibc.cpu.hwcaps=-AVX,-AVX2,-AVX_Fast_Unaligned_Load,-ERMS,-SSSE3"
    };
    assert_eq!(more_calls("memcpy", "copy", tunables), [500, 500]);
}

/// With a long set, the implementation for SSE 4.2 jumps into the generic one.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_call_through_two_implementations_counts_once() {
    assert_eq!(more_calls("strcspn", "scan", "glibc.cpu.hwcaps=-SSE4_2"), [500, 500]);
}
