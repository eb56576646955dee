//! `spe-agent completions` and `spe-agent manual`, both made from the definitions of the flags.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, bold, italic, roman},
};

use crate::output::{file::Destination, write_whole};

const NAME: &str = env!("CARGO_PKG_NAME");

#[derive(clap::Args)]
pub struct CompletionArgs {
    /// The shell that will read it
    shell: Shell,
}

#[derive(clap::Args)]
pub struct PageArgs {
    /// It is made if it does not exist
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn complete(args: &CompletionArgs) -> Result<()> {
    // The generator would offer hidden subcommands, and panic on a failed write.
    let all = super::Command::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = Command::new(NAME).version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    // With a hyphen in the name, its script for bash completes nothing after a subcommand.
    let name = if args.shell == Shell::Bash { NAME.replace('-', "_") } else { NAME.into() };
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, &name, &mut script);
    let script = String::from_utf8(script)?.replace(&format!(" {name}\n"), &format!(" {NAME}\n"));
    write_whole(&mut io::stdout(), &script)
}

pub fn write_pages(args: &PageArgs) -> Result<()> {
    let mut command = super::Command::command().disable_help_subcommand(true);
    command.build();
    fs::create_dir_all(&args.directory)
        .with_context(|| format!("cannot write to {}", args.directory.display()))?;
    write_tree(&command, &args.directory)
}

fn write_tree(command: &Command, directory: &Path) -> Result<()> {
    let name = command.get_display_name().unwrap_or(NAME);
    let mut file = Destination::open(Some(&directory.join(format!("{name}.1"))), &[])?;
    file.write(&page(command, name)?)?;
    file.keep()?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_tree(command, directory))
}

fn page(command: &Command, name: &str) -> io::Result<Vec<u8>> {
    // The synopsis of `--help`, in place of one that lists every flag.
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage:").to_owned();
    let man = Man::new(command.clone().override_usage(usage))
        .title(name.to_uppercase())
        // With no date at all, the fields after it would move up.
        .date("\"\"")
        .source(concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")))
        .manual("User Commands");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    // Flags and paths must not be hyphenated, and justifying them leaves holes.
    Roff::new().control("nh", []).control("ad", ["l"]).to_writer(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    if command.get_long_about().is_some() {
        man.render_description_section(&mut page)?;
    }
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    see_also(name).to_writer(&mut page)?;
    Ok(page)
}

fn see_also(name: &str) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["SEE ALSO"])
        .text([bold(if name == NAME { "perf" } else { NAME }), roman("(1)")])
        .control("PP", [])
        .text([roman("The full manual begins at "), italic("README.md"), roman(", in")])
        .text([italic(format!("/usr/share/doc/{NAME}")), roman(" or in the tarball.")]);
    roff
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;

    /// The flags of each subcommand. A section that an earlier subcommand has too is only named.
    fn flag_reference() -> String {
        let mut page =
            "# Flags\n\nThis page is generated from `spe-agent COMMAND --help`.\n".to_owned();
        let mut seen: Vec<(String, String)> = Vec::new();
        for command in
            super::super::Command::command().get_subcommands().filter(|it| !it.is_hide_set())
        {
            let name = command.get_name();
            let help = command
                .clone()
                .name(format!("spe-agent {name}").leak() as &str)
                .disable_help_flag(true)
                .render_help()
                .to_string();
            let (about, sections) = help.split_once("\n\n").unwrap();
            write!(page, "\n## {name}\n\n{about}.\n\n```\n").unwrap();
            for section in sections.trim_end().split("\n\n") {
                let words = section.split_whitespace().collect::<Vec<_>>().join(" ");
                match seen.iter().find(|it| it.0 == words) {
                    Some((_, first)) => {
                        writeln!(page, "{} as for {first}", section.lines().next().unwrap())
                    }
                    None => writeln!(page, "{section}"),
                }
                .unwrap();
                seen.push((words, name.to_owned()));
            }
            page.push_str("```\n");
        }
        page
    }

    #[test]
    fn the_manual_has_the_flags_of_the_help() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/flags.md");
        if std::env::var("INSTA_UPDATE").is_ok_and(|it| it == "always") {
            fs::write(path, flag_reference()).unwrap();
        }
        assert!(
            fs::read_to_string(path).unwrap() == flag_reference(),
            "renew it with `INSTA_UPDATE=always cargo test`"
        );
    }
}
