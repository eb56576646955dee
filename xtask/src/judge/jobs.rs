//! Debian's programs, each with a job that always takes the same way.

pub struct Job {
    pub name: &'static str,
    /// Words, run among the files of `tests/judge/jobs`.
    pub command: &'static str,
    /// The libraries whose functions are judged. A Go program has none, and its own are.
    pub libraries: &'static [&'static str],
}

pub const JOBS: [Job; 5] = [
    Job {
        name: "zlib",
        command: "pigz -p 1 -n -c shop.sql shop.proto shop.go",
        libraries: &["libz.so.1"],
    },
    Job {
        name: "SQLite",
        command: "sqlite3 -batch -init shop.sql :memory: .quit",
        libraries: &["libsqlite3.so.0"],
    },
    Job {
        name: "jq",
        command: "jq -f shop.jq shop.json",
        libraries: &["libjq.so.1", "libonig.so.5"],
    },
    Job {
        name: "protobuf",
        command: "protoc -o /dev/null shop.proto",
        libraries: &["libprotobuf.so.32", "libstdc++.so.6"],
    },
    Job { name: "gofmt", command: "gofmt shop.go", libraries: &[] },
];

/// Symbols are bound before the first call, and Go's collector and signals, which
/// come by the clock, are off. So is Go's heap profiler, which samples allocations at random.
pub const ENVIRONMENT: [&str; 6] = [
    "LD_BIND_NOW=1",
    "HOME=/nonexistent",
    "TZ=UTC",
    "GOGC=off",
    "GOMAXPROCS=1",
    "GODEBUG=asyncpreemptoff=1,memprofilerate=0",
];

impl Job {
    pub fn program(&self) -> &str {
        self.command.split(' ').next().unwrap_or_default()
    }

    pub fn is_go(&self) -> bool {
        self.libraries.is_empty()
    }

    /// As `-u` takes them.
    pub fn files(&self) -> Vec<&str> {
        if self.is_go() { vec![self.program()] } else { self.libraries.into() }
    }

    /// Go's runtime does what the clock and the other threads have it do, and its packages for the
    /// system what the kernel answers.
    pub fn is_judged(function: &str) -> bool {
        let packages = ["runtime", "sync", "syscall.", "os.", "internal/poll."];
        !packages.iter().any(|package| function.starts_with(package))
    }
}
