//! Finds the symbols of the recorded kernel, and relocates them to where it ran.

use std::path::{Path, PathBuf};

use super::{
    BuildId, DsoLines, DsoLoader, KERNEL_NAME, MachineCode, RecordingHost, kallsyms_files,
    running::running_address, wanted::RequiredBuild,
};
use crate::{
    base::Address,
    symbol::{
        DwarfLines, Functions, Unknown, Variables,
        elf::{TableBuilder, file::ElfFile, layout, raw},
        span::AddressSpan,
        unknown::first_found,
    },
};

/// The kernel and its modules move by whole pages, of at least this size.
pub const PAGE_SIZE: u64 = 4096;

type RelocationSymbol = (String, Address);

impl DsoLoader {
    pub(super) fn kernel(
        &self,
        anchor: Option<&RelocationSymbol>,
        wanted: RequiredBuild,
    ) -> Result<Functions, Unknown> {
        let search = &self.search;
        let named = search.kallsyms.iter().map(|path| {
            check_list(path, wanted)?;
            self.named_kallsyms(path, anchor)
        });
        let named_image = search.vmlinux.iter().map(|path| vmlinux(path, anchor, wanted));
        let cached = self.cached_kallsyms(wanted.build_id).map(|path| {
            let kallsyms = self.kallsyms.get(&path)?;
            let shift = shift(anchor, |name| kallsyms.anchors.get(name).copied())?;
            // The cache keeps a build's first kallsyms, whose modules and programs may be gone.
            Ok(Functions::new(
                kallsyms.table.clone(),
                vec![AddressSpan::shifted(&kallsyms.kernel, shift)],
            ))
        });
        let images = self.images(wanted).map(|path| {
            vmlinux(&path, anchor, wanted).map_err(|reason| match reason {
                Unknown::OtherBoot | Unknown::KptrRestrict | Unknown::Stripped => reason,
                // This is another kernel, or a kallsyms that an old cache has in place of an image.
                _ => Unknown::NoKernelSymbols,
            })
        });
        let is_hidden = matches!(anchor, Some((_, Address(0))));
        let absent = if is_hidden { Unknown::KptrRestrict } else { Unknown::NoKernelSymbols };
        first_found(named.chain(named_image).chain(cached).chain(images), absent)
    }

    pub(super) fn kernel_lines(
        &self,
        anchor: Option<&RelocationSymbol>,
        wanted: RequiredBuild,
    ) -> Result<DsoLines, Unknown> {
        let read = |path: &Path| {
            let file = wanted.open(path)?;
            let spans = image_spans(&file, anchor)?;
            Ok(DsoLines::new(DwarfLines::read(&file)?, spans))
        };
        let named = self.search.vmlinux.as_deref().map(read);
        // A candidate that fails to open is another kernel, or no image at all.
        let images = self.images(wanted).filter(|path| wanted.open(path).is_ok());
        first_found(named.into_iter().chain(images.map(|path| read(&path))), Unknown::NoKernelImage)
    }

    /// Prefers the running kernel to a `vmlinux`, since the kernel patches its code.
    pub(super) fn kernel_code(
        &self,
        anchor: Option<&RelocationSymbol>,
        wanted: RequiredBuild,
        place: u64,
        size: u64,
    ) -> Option<MachineCode> {
        let is_this_boot = wanted.build_id.is_some()
            && is_running(wanted)
            && anchor.is_some_and(|(name, address)| running_address(name) == Some(*address));
        let from_image = |path: PathBuf| {
            let file = wanted.open(&path).ok().filter(|file| !file.is_debug_file)?;
            let address = image_spans(&file, anchor).ok()?.first()?.address_of(place)?;
            MachineCode::of(&file, file.loaded(address, size)?)
        };
        let mut images = self.search.vmlinux.clone().into_iter().chain(self.images(wanted));
        let running = is_this_boot.then(|| MachineCode::of_running_kernel(place, size)).flatten();
        running.or_else(|| images.find_map(from_image))
    }

    /// Prefers a `vmlinux` to kallsyms, which has no sizes.
    pub(super) fn kernel_variables(
        &self,
        anchor: Option<&RelocationSymbol>,
        wanted: RequiredBuild,
    ) -> Option<Variables> {
        let from_image = |path: PathBuf| {
            let file = wanted.open(&path).ok()?;
            let spans = image_spans(&file, anchor).ok()?;
            Some(Variables::new(TableBuilder::variables(&file).ok()?.into_table(), spans))
        };
        let from_list = |path: PathBuf| {
            let anchors = &self.kallsyms.get(&path).ok()?.anchors;
            let shift = match anchor {
                None | Some((_, Address(0))) if self.search.kallsyms.as_ref() == Some(&path) => 0,
                _ => shift(anchor, |name| anchors.get(name).copied()).ok()?,
            };
            let table = kallsyms_files::read(&path, |_| true).ok()?.variable_table();
            Some(Variables::new(table, vec![AddressSpan::shifted(&(0..u64::MAX), shift)]))
        };
        let named = self.search.kallsyms.clone().filter(|path| check_list(path, wanted).is_ok());
        let mut images = self.search.vmlinux.clone().into_iter().chain(self.images(wanted));
        images.find_map(from_image).or_else(|| {
            named.into_iter().chain(self.cached_kallsyms(wanted.build_id)).find_map(from_list)
        })
    }

    pub(super) fn cached_kallsyms(&self, id: Option<&BuildId>) -> impl Iterator<Item = PathBuf> {
        self.search.cached(Path::new(KERNEL_NAME), id, &["kallsyms"])
    }

    fn named_kallsyms(
        &self,
        path: &Path,
        anchor: Option<&RelocationSymbol>,
    ) -> Result<Functions, Unknown> {
        let kallsyms = self.kallsyms.get(path)?;
        let table = kallsyms.table.clone();
        // Without an anchor there is only the user's word that this is the recorded boot.
        let shift = match anchor {
            None | Some((_, Address(0))) => 0,
            _ => shift(anchor, |name| kallsyms.anchors.get(name).copied())?,
        };
        let functions = if shift == 0 {
            Functions::new(table, vec![AddressSpan::ALL])
        } else {
            Functions::new(table, vec![AddressSpan::shifted(&kallsyms.kernel, shift)])
                .with_gap(Unknown::OtherBoot)
        };
        Ok(functions.unverified_if(true))
    }

    /// The paths where a `vmlinux` may be. This host's own are tried only with a build id to check.
    fn images(&self, wanted: RequiredBuild) -> impl Iterator<Item = PathBuf> {
        let may_look = wanted.build_id.is_some() || self.search.symfs.is_some();
        let installed = wanted.host.release.iter().flat_map(|release| {
            [
                format!("/usr/lib/debug/boot/vmlinux-{release}"),
                format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
                format!("/boot/vmlinux-{release}"),
                format!("/lib/modules/{release}/build/vmlinux"),
            ]
        });
        let installed = installed.chain(["/vmlinux".into()]).filter(move |_| may_look);
        (self.search.by_id(Path::new(KERNEL_NAME), wanted.build_id))
            .chain(installed.filter_map(|path| self.search.local(Path::new(&path))))
    }
}

/// Refuses this host's `/proc/kallsyms`, unless the recorded kernel is the one that runs here.
fn check_list(path: &Path, wanted: RequiredBuild) -> Result<(), Unknown> {
    let is_live = path.canonicalize().is_ok_and(|path| path.starts_with("/proc"));
    if is_live && !is_running(wanted) { Err(Unknown::OtherBuild) } else { Ok(()) }
}

/// Whether all that is known of the recorded kernel fits the one that runs here.
fn is_running(RequiredBuild { build_id, host }: RequiredBuild) -> bool {
    if let (Some(recorded), Some(own)) = (build_id, BuildId::of_running_kernel()) {
        return recorded.matches(own.bytes());
    }
    let own = RecordingHost::running();
    let fits = |recorded: &Option<String>, own| recorded.is_none() || *recorded == own;
    fits(&host.release, own.release) && fits(&host.architecture, own.architecture)
}

fn vmlinux(
    path: &Path,
    anchor: Option<&RelocationSymbol>,
    wanted: RequiredBuild,
) -> Result<Functions, Unknown> {
    let file = wanted.open(path)?;
    let symbols = TableBuilder::complete(&file, &layout::linked_addresses(&file))?;
    let spans = image_spans(&file, anchor)?;
    Ok(Functions::new(symbols.into_table(), spans).unverified_if(wanted.build_id.is_none()))
}

fn image_spans(
    file: &ElfFile,
    anchor: Option<&RelocationSymbol>,
) -> Result<Vec<AddressSpan>, Unknown> {
    let shift = shift(anchor, |name| raw::address_of(file, name))?;
    Ok(vec![AddressSpan::shifted(&(0..u64::MAX), shift)])
}

/// The KASLR offset: how far above the addresses of `listed` the kernel ran.
fn shift(
    anchor: Option<&RelocationSymbol>,
    listed: impl Fn(&str) -> Option<u64>,
) -> Result<u64, Unknown> {
    match anchor.ok_or(Unknown::OtherBoot)? {
        (_, Address(0)) => Err(Unknown::KptrRestrict),
        (name, Address(ran_at)) => (listed(name).map(|listed| ran_at.wrapping_sub(listed)))
            .filter(|shift| shift.is_multiple_of(PAGE_SIZE))
            .ok_or(Unknown::OtherBuild),
    }
}
