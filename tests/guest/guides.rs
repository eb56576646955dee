//! Runs the commands of docs/guides. Figures vary, so only the words of the output are compared.

use crate::agent::{assert_contains, shell};

/// Each command of the guide's `console` blocks, with the output that the guide shows for it.
fn examples(guide: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = guide.split("```console").skip(1).filter_map(|it| it.split("```").next());
    let examples = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    examples.map(|example| example.split_once('\n').unwrap_or((example, "")))
}

fn follow_where(guide: &str, is_wanted: impl Fn(&str) -> bool) {
    let examples: Vec<_> = examples(guide).filter(|(command, _)| is_wanted(command)).collect();
    assert!(!examples.is_empty());
    for (command, shown) in examples {
        let output = shell(&format!("cd /tmp && {{ {command}; }} 2>&1"));
        let printed = format!("$ {command}\n{}", String::from_utf8_lossy(&output.stdout));
        let status = if shown.contains("\nfailed:") { 3 } else { 0 };
        assert_eq!(output.status.code(), Some(status), "{printed}");
        let words = shown.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        for word in words.filter(|it| it.len() > 2 && it.starts_with(char::is_alphabetic)) {
            assert_contains(&printed[command.len()..], word);
        }
    }
}

fn follow(guide: &str) {
    follow_where(guide, |_| true);
}

/// For a guest without a PMU.
mod plain {
    use std::fs;

    use crate::{agent::succeed, serve::Server, server, workload::Workload};

    #[test]
    fn find_the_slow_function() {
        let _server = server::start();
        succeed("redis-cli debug populate 50000");
        let _client = Workload::start("exec redis-cli -i 0.1 -r -1 keys 'none*' > /dev/null");
        super::follow(include_str!("../../docs/guides/slow-function.md"));
    }

    #[test]
    fn explain_a_p99() {
        super::follow(include_str!("../../docs/guides/p99.md"));
    }

    #[test]
    fn run_a_fleet() {
        let guide = include_str!("../../docs/guides/fleet.md");
        let settings = guide.split("```toml").nth(1).and_then(|it| it.split("```").next());
        fs::write("/tmp/fleet.toml", settings.unwrap()).unwrap();
        let server = Server::start("--config /tmp/fleet.toml");
        server.settled();
        super::follow(guide);
        server.stop();
    }
}

mod exact {
    #[test]
    fn find_the_bottleneck() {
        super::follow(include_str!("../../docs/guides/bottleneck.md"));
    }

    #[test]
    fn check_a_change_in_ci() {
        super::follow(include_str!("../../docs/guides/ci.md"));
    }
}

const MISS_TO_LINE: &str = include_str!("../../docs/guides/miss-to-line.md");

mod exact_spe {
    #[test]
    fn follow_a_miss_to_its_line() {
        super::follow_where(super::MISS_TO_LINE, |command| command.ends_with("chase"));
    }
}

/// An exact guest has only one CPU.
mod spe {
    #[test]
    fn check_for_false_sharing() {
        super::follow_where(super::MISS_TO_LINE, |command| !command.ends_with("chase"));
    }
}
