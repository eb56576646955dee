//! Reads a TOML file whose keys are a command's long flags. The flags' own parsers judge the values,
//! so a file can never mean anything else than the command line does.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Command, error::ErrorKind};
use toml::de::{DeTable, DeValue};

const LARGEST_FILE: u64 = 1 << 20;
/// Flags that say what to do with the file, and so cannot be keys in it.
const NOT_KEYS: [&str; 3] = ["config", "check", "reload"];

/// Translates the file into the equivalent command-line flags.
pub fn read(path: &Path, command: &Command) -> Result<Vec<String>> {
    let (shown, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {shown} ({error}); check --config"))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "{shown} is larger than 1 MiB; check --config, or use globs"
    );
    let text =
        String::from_utf8(bytes).map_err(|_| anyhow!("{shown} is not UTF-8; save it as that"))?;
    flags(&text, command).map_err(|(offset, error)| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        anyhow!("{shown}:{line}: {error}")
    })
}

/// An error comes with its byte offset in `text`.
fn flags(text: &str, command: &Command) -> Result<Vec<String>, (usize, anyhow::Error)> {
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().unwrap_or_default().start;
        (offset, anyhow!("{:?} is not TOML: {}", line_at(text, offset), error.message()))
    })?;
    let mut entries = Vec::from_iter(table.into_inner());
    entries.sort_by_key(|(key, _)| key.span().start);
    let (mut flags, mut seen) = (Vec::new(), Vec::new());
    for (key, value) in entries {
        let (name, value) = (key.get_ref(), value.get_ref());
        let mut translate = || {
            ensure!(!value.is_table(), "there are no sections; remove [{name}], and keep its keys");
            let flag = flag_named(name, command)?;
            ensure!(!seen.contains(&flag), "{name} is set twice, under two spellings; keep one");
            seen.push(flag);
            let words = words_for(flag, value, command).and_then(|words| check(words, command));
            words.map_err(|error| anyhow!("{name}: {error}"))
        };
        flags.extend(translate().map_err(|error| (key.span().start, error))?);
    }
    Ok(flags)
}

/// The line that contains `offset`, cut to fit in a message.
fn line_at(text: &str, offset: usize) -> String {
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |end| end + 1);
    text[start..].lines().next().unwrap_or_default().trim().chars().take(80).collect()
}

fn flag_named<'a>(key: &str, command: &'a Command) -> Result<&'a Arg> {
    let wanted = key.trim_start_matches('-').replace('_', "-").to_lowercase();
    let keys = || {
        let flags = command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag)));
        flags.filter(|(long, _)| !NOT_KEYS.contains(long))
    };
    let has_alias = |flag: &Arg| flag.get_all_aliases().is_some_and(|all| all.contains(&&*wanted));
    if let Some((_, flag)) = keys().find(|(long, flag)| *long == wanted || has_alias(flag)) {
        return Ok(flag);
    }
    let likeness = |(long, flag): (&'a str, &Arg)| {
        let is_its_letter =
            flag.get_short().is_some_and(|letter| key.trim_start_matches('-').chars().eq([letter]));
        (if is_its_letter { 1.0 } else { strsim::jaro_winkler(long, &wanted) }, long)
    };
    match keys().map(likeness).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, long)) if likeness > 0.8 => {
            bail!("there is no key {key:?}; did you mean {long}?")
        }
        _ => bail!(
            "there is no key {key:?}; the keys are the long flags of `spe-agent serve --help`"
        ),
    }
}

fn words_for(flag: &Arg, value: &DeValue, command: &Command) -> Result<Vec<String>> {
    let long = flag.get_long().unwrap_or_default();
    if let (ArgAction::Count, Some(times)) = (flag.get_action(), value.as_integer()) {
        let times: u8 = times.as_str().parse().context("give a small number, or true")?;
        return Ok(vec![format!("--{long}"); times.into()]);
    } else if !flag.get_action().takes_values() {
        let is_on = value.as_bool().context("write true or false, without quotes")?;
        let word = if is_on { long.to_owned() } else { format!("no-{long}") };
        // `mem = false` is --no-mem, and most flags have no opposite.
        let exists = command.get_arguments().any(|flag| flag.get_long() == Some(&word));
        return Ok(Vec::from_iter(exists.then(|| format!("--{word}"))));
    }
    let mut values = match value {
        DeValue::Array(items) => {
            items.iter().map(|item| plain(item.get_ref())).collect::<Result<_>>()?
        }
        value => vec![plain(value)?],
    };
    if !matches!(flag.get_action(), ArgAction::Append) && !values.is_empty() {
        values = vec![values.join(",")];
    }
    Ok(values.iter().map(|value| format!("--{long}={value}")).collect())
}

fn plain(value: &DeValue) -> Result<String> {
    match value {
        DeValue::String(text) => Ok(text.trim().to_owned()),
        DeValue::Integer(number) => {
            Ok(i128::from_str_radix(number.as_str(), number.radix())?.to_string())
        }
        DeValue::Float(number) => Ok(number.to_string()),
        other => bail!("give a string or a number, and no {}", other.type_str()),
    }
}

fn check(words: Vec<String>, command: &Command) -> Result<Vec<String>> {
    match command.clone().no_binary_name(true).try_get_matches_from(&words) {
        // Each key is checked alone, so the required targets may be missing.
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => Err(complaint(&error)),
        _ => Ok(words),
    }
}

/// The first line of clap's error, without the usage that follows it.
pub fn complaint(error: &clap::Error) -> anyhow::Error {
    let text = error.to_string();
    anyhow!("{}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
}

#[cfg(test)]
mod tests {
    use clap::Args as _;

    use super::{super::serve::ServeArgs, *};

    fn read_bytes(bytes: impl AsRef<[u8]>) -> Result<String, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("serve.toml");
        std::fs::write(&path, bytes).unwrap();
        let command = ServeArgs::augment_args(Command::new("serve"));
        read(&path, &command).map(|flags| flags.join(" ")).map_err(|error| error.to_string())
    }

    /// Users have stored such files, so these keys keep their meaning in every release.
    #[test]
    fn every_released_key_is_its_flag() {
        let file = r#"
            listen = "[::1]:9753"
            interval = 5_000
            hist = "cycles"
            no-aggr = true
            verbose = true
            all-cpus = true
            event = ["cycles", "{a,b}"]
            cpu = [0, "4-7"]
            no-scale = true
            raw = true
            bpf-prog = [12, "name:lb"]
            kernel-function = "vfs_*"
            user-function = ["app:f(int, char)"]
            force = true
            pid = [1, 2]
            tid = 3
            cgroup = ["a.slice"]
            every = 0x40
            max-overhead = 0.5
            mem = true
            no-mem = true
            spe-period = 4096
            spe-budget = 1000
            spe-min-latency = 30
            spe-buffer = "4M"
        "#;
        let flags = "--listen=[::1]:9753 --interval=5000 --hist=cycles --no-aggr --verbose --all-cpus \
            --event=cycles --event={a,b} --cpu=0,4-7 --no-scale --raw --bpf-prog=12 --bpf-prog=name:lb \
            --kernel-function=vfs_* --user-function=app:f(int, char) --force --pid=1 --pid=2 --tid=3 \
            --cgroup=a.slice --every=64 --max-overhead=0.5 --mem --no-mem --spe-period=4096 \
            --spe-budget=1000 --spe-min-latency=30 --spe-buffer=4M";
        assert_eq!(read_bytes(file).unwrap(), flags);
    }

    #[test]
    fn a_file_is_read_as_people_save_and_type_it() {
        for file in [
            "bpf-prog = ['name:lb']\nmax-overhead = 2\nmem = false",
            "\u{feff}bpf-prog = [\r\n  \"name:lb\", # ours\r\n]\r\n\r\nmax-overhead = 2\r\nmem = false\r\n",
            "bpf_prog = ' name:lb '\nMax_Overhead = '2'\nraw = false\nevent = []\nno_mem = true",
        ] {
            assert_eq!(read_bytes(file).unwrap(), "--bpf-prog=name:lb --max-overhead=2 --no-mem");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (line, words) in [
            ("max-overhed = 1", "no key \"max-overhed\"; did you mean max-overhead?"),
            ("events = ['cycles']", "did you mean event?"),
            ("k = 'vfs_read'", "did you mean kernel-function?"),
            ("zzz = 1", "serve --help"),
            ("config = 'other.toml'", "no key \"config\""),
            ("interval = '10s'", "interval: invalid value '10s'"),
            ("max-overhead = nan", "from 0.001 to 100"),
            ("every = [1, 2]", "every: invalid value '1,2'"),
            ("listen = ':9753'", "say which interface"),
            ("force = 'yes'", "true or false"),
            ("event = [['a']]", "no array"),
            ("[serve]", "remove [serve]"),
            ("no_scale = true", "set twice"),
            ("hist = cycles", "\"hist = cycles\" is not TOML"),
            ("hist =\u{a0}'cycles'", "\"hist =\\u{a0}'cycles'\" is not TOML"),
        ] {
            let error = read_bytes(format!("no-scale = true\r\n\r\n{line}\r\n")).unwrap_err();
            assert!(error.contains("serve.toml:3: ") && error.contains(words), "{error}");
        }
    }

    #[test]
    fn what_is_no_settings_file_is_refused() {
        assert!(read_bytes(b"\xff\xfer\0a\0w\0").unwrap_err().contains("not UTF-8"));
        let of_size = |size| read_bytes("#".repeat(size));
        assert_eq!(of_size(1 << 20), Ok(String::new()));
        assert!(of_size((1 << 20) + 1).unwrap_err().contains("larger than 1 MiB"));
    }
}
