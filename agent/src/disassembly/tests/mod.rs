//! Surveys of small files, given as machine code.

mod arm64;
mod x86;

use super::*;

/// Where the function under test starts. Each further piece starts `SPACING` after the last.
const START: u64 = 0x1000;
const SPACING: u64 = 0x1000;

struct File {
    architecture: Architecture,
    pieces: Vec<(Option<&'static str>, Vec<u8>)>,
    is_go: bool,
    /// A stub, and the function that it is for.
    bound: Option<(u64, u64)>,
}

impl File {
    fn new(architecture: Architecture, code: Vec<u8>) -> Self {
        Self { architecture, pieces: vec![(Some("f"), code)], is_go: false, bound: None }
    }

    fn with(mut self, name: Option<&'static str>, code: Vec<u8>) -> Self {
        self.pieces.push((name, code));
        self
    }

    fn by_go(self) -> Self {
        Self { is_go: true, ..self }
    }

    fn piece(&self, address: Address) -> Option<(Option<&'static str>, &[u8], usize)> {
        let offset = address.0.checked_sub(START)?;
        let (name, code) = self.pieces.get((offset / SPACING) as usize)?;
        let offset = (offset % SPACING) as usize;
        (offset < code.len()).then_some((*name, code, offset))
    }

    fn survey(&self) -> Survey {
        survey(self, Address(START)).unwrap()
    }

    fn exits(&self) -> Vec<u64> {
        self.survey().exits.iter().map(|exit| exit.0).collect()
    }

    /// Of the calls of `target` in the first piece: where each returns to, and whether that is a join.
    fn return_sites(&self, target: u64) -> Vec<Option<(u64, bool)>> {
        let code = (Address(START), &*self.pieces[0].1);
        let found = branches_to(self.architecture, code, &[Address(target)].into());
        let calls: Vec<_> = found.iter().filter(|it| it.is_call).map(|it| it.address).collect();
        let sites = return_sites(self, &calls).into_iter();
        sites.map(|site| site.map(|site| (site.spot.address.0, site.is_join))).collect()
    }

    /// The two probes of each stack switch in the first piece.
    fn stack_loads(&self) -> Vec<[u64; 2]> {
        let likely = likely_stack_loads(self.architecture, (Address(START), &self.pieces[0].1));
        let load = |address| stack_load(self, address, |range| Some(self.bytes(range)?.to_vec()));
        likely.into_iter().filter_map(load).map(|spots| spots.map(|spot| spot.address.0)).collect()
    }

    fn own_code(&self) -> Vec<(u64, u64)> {
        self.survey().own_code.iter().map(|code| (code.start.0, code.end.0)).collect()
    }

    /// Checks that it is refused for `flaw`, and gives what `--force` would use.
    #[track_caller]
    fn refused(&self, flaw: Flaw) -> Option<EntryPoint> {
        let hazard = survey(self, Address(START)).unwrap_err();
        assert_eq!(hazard.reason, flaw.to_string());
        hazard.forced
    }
}

impl Text for File {
    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn extent(&self, address: Address) -> Option<Range<Address>> {
        let (_, code, offset) = self.piece(address)?;
        let start = address.0 - offset as u64;
        Some(Address(start)..Address(start + code.len() as u64))
    }

    fn end_of_code(&self, _: Address) -> Option<Address> {
        None
    }

    fn bytes(&self, range: Range<Address>) -> Option<&[u8]> {
        let (_, code, offset) = self.piece(range.start)?;
        code[offset..].get(..(range.end.0 - range.start.0) as usize)
    }

    fn name(&self, address: Address) -> Option<&str> {
        self.piece(address)?.0
    }

    fn is_go(&self, _: Address) -> bool {
        self.is_go
    }

    fn has_handlers(&self) -> bool {
        true
    }

    fn behind_stub(&self, address: Address) -> Option<Address> {
        self.bound.filter(|(stub, _)| *stub == address.0).map(|(_, function)| Address(function))
    }
}

fn stepped(address: u64) -> EntryPoint {
    EntryPoint { address: Address(address), is_emulated: false, repeats: false }
}

fn emulated(address: u64) -> EntryPoint {
    EntryPoint { is_emulated: true, ..stepped(address) }
}

proptest::proptest! {
    #[test]
    fn any_bytes_give_sites_inside_the_file_or_a_reason(
        code in proptest::collection::vec(proptest::num::u8::ANY, 1..24),
    ) {
        for (architecture, ending) in
            [(Architecture::X86_64, &[0xc3][..]), (Architecture::Arm64, &[0xc0, 0x03, 0x5f, 0xd6])]
        {
            let file = File::new(architecture, [&code, ending].concat());
            match survey(&file, Address(START)) {
                Ok(survey) => assert!(survey.exits.iter().all(|&it| file.piece(it).is_some())),
                Err(hazard) => assert!(!hazard.reason.is_empty()),
            }
        }
    }
}
