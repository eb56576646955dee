//! `annotate`, `symoff` and `addr`, beside objdump's reading of the same program.

use std::{fs, process::Command};

use recording::{Layout, Level, Operation};

use crate::{
    captures,
    program::{Program, line_of},
    scene::APP,
};

fn planted() -> Program {
    let mut program = Program::new();
    program.plant(APP, 30, program.record("at_next", "nodes", Operation::load(Level::Dram), 300));
    program.plant(APP, 10, program.record("at_sum", "weights", Operation::load(Level::L1), 4));
    let input = program.scene.recording.encode(Layout::FILE).bytes;
    fs::write(program.scene.folder.path().join("perf.data"), input).unwrap();
    program
}

fn annotate(program: &Program, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
    let output = command
        .arg("annotate")
        .args(arguments)
        .current_dir(program.scene.folder.path())
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The address and the mnemonic of each instruction.
pub fn objdump(program: &Program, function: &str) -> Vec<(u64, String)> {
    let mut command = Command::new("objdump");
    command.args([&format!("--disassemble={function}"), "--no-show-raw-insn", "app"]);
    let lines = captures::lines(command.current_dir(program.scene.folder.path()));
    let instruction = |line: &String| {
        let (address, text) = line.trim().split_once(":\t")?;
        Some((u64::from_str_radix(address, 16).ok()?, text.split_whitespace().next()?.to_owned()))
    };
    lines.iter().filter_map(instruction).collect()
}

#[test]
fn the_highest_function_has_objdumps_instructions_its_source_and_its_samples() {
    let program = planted();
    let (succeeded, text) = annotate(&program, &[]);
    assert!(succeeded && text.contains("chase in app: 75.0% of all"), "{text}");
    assert!(
        text.contains(&format!("{}  HERE(at_next); return node->next;", line_of("HERE(at_next)"))),
        "{text}"
    );
    let expected = objdump(&program, "chase");
    assert!(expected.len() > 4);
    for (address, mnemonic) in &expected {
        let line = text.lines().find(|line| line.contains(&format!(" {address:x}  "))).unwrap();
        assert!(line.contains(&format!(" {}", &mnemonic[..1])), "{mnemonic}: {line}");
        assert_eq!(line.contains("100.0%") && line.contains(" 300 "), mnemonic == "nop", "{line}");
    }

    let (sampled, _) = expected.iter().find(|(_, mnemonic)| mnemonic == "nop").unwrap();
    let rows = program.report("--sort symoff,addr").ranked("symoff,addr,records");
    assert_eq!(rows[0], format!("chase+{:#x} {sampled:#x} 30", sampled - expected[0].0));
}

#[test]
fn a_function_is_chosen_by_name_and_an_edited_source_is_not_quoted() {
    let program = planted();
    let source = fs::File::options()
        .write(true)
        .open(program.scene.folder.path().join("program.c"))
        .unwrap();
    source.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(5)).unwrap();
    let (_, text) = annotate(&program, &["su*"]);
    assert!(
        text.contains("sum in app")
            && !text.contains("chase")
            && text.contains(&line_of("HERE(at_sum)")),
        "{text}"
    );
    assert!(text.contains("newer than the program") && !text.contains("weights[index]"), "{text}");
    let (succeeded, text) = annotate(&program, &["absent"]);
    assert!(!succeeded && text.contains("`spe-agent report` lists"), "{text}");
}
