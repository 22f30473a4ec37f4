//! Names the kernel's frames from a vmlinux and modules under `--symbols`.

mod code;
mod placing;

use std::path::Path;
use std::sync::OnceLock;

use self::code::{address_in, KernelCode};
use self::placing::Fit;
use crate::analysis::binaries::{Folders, KernelFile, Unnamed};
use crate::analysis::catalog::{
    Catalog, CatalogFunction, CodeAddress, Frame, FrameId, Image, StackId,
};
use crate::analysis::read::{demangle, RecordedKernel, Summary};
use crate::analysis::spelling::first_few;
use crate::model::{printable_path, Stack};
use crate::sys::files::path_of;

/// The code of each of the folders' kernel files, once a recording has needed it.
#[derive(Default)]
pub struct KernelFiles(Vec<OnceLock<Option<KernelCode>>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Proof {
    /// Only its release, or a module's name, is the recorded one.
    None,
    CallSites,
    BuildId,
}

struct Placed<'a> {
    file: &'a KernelFile,
    code: &'a KernelCode,
    fit: Fit,
    proof: Proof,
}

impl Placed<'_> {
    /// As the file counts it.
    fn own_address(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.fit.shift)).filter(|it| self.code.extent.contains(it))
    }
}

/// What a recording says of one file.
struct Claim {
    shift: Option<u64>,
    is_same_build: bool,
    has_same_name: bool,
}

impl KernelFiles {
    pub fn of(folders: &Folders) -> Self {
        Self(folders.kernel_files.iter().map(|_| OnceLock::new()).collect())
    }

    /// Gives each old stack's new id, if any has changed.
    pub fn name_frames(
        &self,
        folders: &Folders,
        summary: &mut Summary,
        catalog: &mut Catalog,
    ) -> Option<Vec<StackId>> {
        let kernel = &summary.kernel;
        if kernel.addresses.is_empty() {
            let placeholder = kernel.placeholder?;
            let repeats = |stack: &[FrameId]| stack.starts_with(&[placeholder; 2]);
            catalog.stacks().any(repeats).then_some(())?;
            let frames: Vec<_> = catalog.frames().map(|frame| vec![frame]).collect();
            return Some(catalog.replace_frames(&frames, Some(placeholder)));
        }
        let placed = self.place(folders, kernel, catalog);
        let mut frames: Vec<_> = catalog.frames().map(|frame| vec![frame]).collect();
        for (&frame, &address) in &kernel.addresses {
            let named = rename(frame, address, &placed, catalog);
            if summary.unnamed.contains_key(&catalog.image_of(frame)) {
                summary.unnamed.entry(catalog.image_of(named)).or_insert(Unnamed::Kernel);
            }
            frames[frame.index()] = vec![named];
        }
        summary.has_used_kernel_files = !placed.is_empty();
        summary.notes.extend(notes(&placed, folders));
        Some(catalog.replace_frames(&frames, kernel.placeholder))
    }

    /// The best of the vmlinux files, and then the modules for what that leaves.
    fn place<'a>(
        &'a self,
        folders: &'a Folders,
        kernel: &RecordedKernel,
        catalog: &Catalog,
    ) -> Vec<Placed<'a>> {
        let callers = catalog
            .stacks()
            .flat_map(|stack| stack.iter().skip(1).map_while(|it| kernel.addresses.get(it)));
        let mut callers: Vec<_> = callers.copied().collect();
        callers.sort_unstable();
        callers.dedup();
        let files = || folders.kernel_files.iter().zip(&self.0);
        let mut placed = Vec::new();
        let kernels = files().filter(|(file, _)| !file.is_module);
        let kernels =
            kernels.filter_map(|(file, code)| place_vmlinux(file, code, kernel, &callers));
        placed.extend(kernels.max_by_key(|it| (it.proof, it.fit.matching)));

        let is_open = |&(&frame, &address): &(&FrameId, &u64)| {
            !has_name(frame, catalog)
                && placed.iter().all(|it: &Placed| it.own_address(address).is_none())
        };
        let open: Vec<_> =
            kernel.addresses.iter().filter(is_open).map(|(_, &address)| address).collect();
        callers.retain(|&address| placed.iter().all(|it| it.own_address(address).is_none()));
        let modules = files().filter(|(file, _)| file.is_module && !open.is_empty());
        let mut modules: Vec<_> =
            modules.filter_map(|(file, code)| place_module(file, code, kernel, &callers)).collect();
        modules.retain(|module| open.iter().any(|&address| module.own_address(address).is_some()));
        modules.sort_by_key(|it| std::cmp::Reverse((it.proof, it.fit.matching)));
        placed.extend(modules);
        placed
    }
}

fn place_vmlinux<'a>(
    file: &'a KernelFile,
    code: &'a OnceLock<Option<KernelCode>>,
    kernel: &RecordedKernel,
    callers: &[u64],
) -> Option<Placed<'a>> {
    let is_same_build = kernel.build_id.map(|recorded| file.build_id == Some(recorded));
    (is_same_build != Some(false)).then_some(())?;
    let code = code.get_or_init(|| KernelCode::load(file)).as_ref()?;
    let has_same_name =
        kernel.release.as_ref().zip(code.release.as_ref()).map(|(it, own)| it == own);
    (is_same_build.is_some() || has_same_name != Some(false)).then_some(())?;
    let shift = kernel
        .anchor
        .as_ref()
        .and_then(|it| Some(it.address.wrapping_sub(address_in(file, &it.symbol)?)));
    let claim = Claim {
        shift,
        is_same_build: is_same_build.is_some(),
        has_same_name: has_same_name.is_some(),
    };
    place(file, code, claim, callers)
}

fn place_module<'a>(
    file: &'a KernelFile,
    code: &'a OnceLock<Option<KernelCode>>,
    kernel: &RecordedKernel,
    callers: &[u64],
) -> Option<Placed<'a>> {
    let by_id =
        kernel.modules.iter().find(|it| it.build_id.is_some() && it.build_id == file.build_id);
    let unidentified = kernel.modules.iter().filter(|it| it.build_id.is_none());
    let by_name =
        unidentified.clone().find(|it| module_name(path_of(&it.path)) == module_name(&file.path));
    let recorded = by_id.or(by_name);
    // A recording that lists its modules has no others.
    (recorded.is_some() || (kernel.modules.is_empty() && !callers.is_empty())).then_some(())?;
    let code = code.get_or_init(|| KernelCode::load(file)).as_ref()?;
    let claim = Claim {
        shift: recorded.map(|it| it.start),
        is_same_build: by_id.is_some(),
        has_same_name: true,
    };
    place(file, code, claim, callers)
}

/// `[snd_seq]` and `/lib/modules/snd-seq.ko.xz` have the same.
fn module_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_matches(['[', ']']).split(".ko").next().unwrap_or_default().replace('-', "_")
}

fn place<'a>(
    file: &'a KernelFile,
    code: &'a KernelCode,
    claim: Claim,
    callers: &[u64],
) -> Option<Placed<'a>> {
    let claimed = claim.shift.map(|shift| Fit::at(code, shift, callers));
    let can_check = |fit: &Fit| fit.callers > 0 && code.has_instructions();
    let (fit, proof) = match claimed {
        Some(fit) if claim.is_same_build => (fit, Proof::BuildId),
        Some(fit) if can_check(&fit) => {
            (Some(fit).filter(|it| !it.is_contradicted())?, Proof::CallSites)
        }
        Some(fit) => (claim.has_same_name.then_some(fit)?, Proof::None),
        None => (Fit::search(code, callers)?, Proof::CallSites),
    };
    Some(Placed { file, code, fit, proof })
}

fn has_name(frame: FrameId, catalog: &Catalog) -> bool {
    let function = catalog[catalog.function_of(frame)];
    function.is_named && catalog[function.symbol] != *Stack::UNNAMED_KERNEL
}

/// A recorded name stays. A frame in vmlinux gets its linked address, by which its line is found.
fn rename(frame: FrameId, address: u64, placed: &[Placed], catalog: &mut Catalog) -> FrameId {
    let mut function = catalog[catalog.function_of(frame)];
    let holder = placed.iter().find_map(|it| Some((it, it.own_address(address)?)));
    let symbol = holder.and_then(|(it, own)| it.code.symbols(it.file).at(own));
    let symbol = symbol.filter(|_| !has_name(frame, catalog));
    if let Some(symbol) = symbol {
        function = CatalogFunction {
            symbol: catalog.name(demangle(&symbol.name)),
            is_named: true,
            ..function
        };
    } else if !has_name(frame, catalog) {
        let function = catalog.function(function);
        return catalog.frame(Frame::of(function));
    }
    let recorded = catalog[function.image];
    let is_in_kernel_image = catalog[recorded.path].starts_with("[kernel");
    let vmlinux = placed.first().filter(|it| !it.file.is_module && is_in_kernel_image);
    match (holder, vmlinux) {
        (Some((module, _)), _)
            if module.file.is_module && symbol.is_some() && is_in_kernel_image =>
        {
            let path = catalog.name(module_name(&module.file.path) + ".ko");
            function.image = catalog.image(Image { path, build_id: module.file.build_id });
        }
        (_, Some(vmlinux)) => {
            function.image = catalog.image(Image { build_id: vmlinux.file.build_id, ..recorded })
        }
        _ => {}
    }
    let address = vmlinux.and_then(|it| it.own_address(address)).map(CodeAddress::Linked);
    let function = catalog.function(function);
    catalog.frame(Frame { address, ..Frame::of(function) })
}

fn notes(placed: &[Placed], folders: &Folders) -> Vec<String> {
    let with = |proof| {
        let files = placed.iter().filter(|it| it.proof == proof);
        Some(first_few(files.map(|it| printable_path(&it.file.path)))).filter(|it| !it.is_empty())
    };
    let has_vmlinux = placed.iter().any(|it| !it.file.is_module);
    let unused = folders.kernel_files.iter().find(|it| !it.is_module).filter(|_| !has_vmlinux);
    let notes = [
        with(Proof::CallSites).map(|files| format!("{files} matched the kernel's sampled call sites, and not a build id")),
        with(Proof::None).map(|files| format!("{files} matched the kernel only by name, and was not verified")),
        unused.map(|file| {
            format!(
                "{} was not used: it is another build, or too few callers were sampled in the kernel \
                 to place it; give the build that ran, or record for longer with call stacks",
                printable_path(&file.path)
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// The entry for fuzzers.
#[cfg(feature = "internals")]
pub fn fuzz(path: &Path) -> bool {
    let file = KernelFile { path: path.into(), build_id: None, is_module: true };
    let Some(code) = KernelCode::load(&file) else { return false };
    Fit::search(&code, &Vec::from_iter((0..256).map(|step| u64::MAX - 5 * step)));
    address_in(&file, b"_text");
    !code.symbols(&file).symbols().is_empty()
}
