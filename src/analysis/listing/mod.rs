//! One function's instructions and source lines, with the samples at each.

mod disassemble;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use self::disassemble::disassemble;
pub use self::source::SourceFile;
use super::catalog::{Catalog, FrameId, FunctionId};
use super::profile::{Profile, SampleSum};
use super::shares::Shares;
use super::symbols::{Binary, Symbols};
use crate::model::{printable_path, ErrorKind, Result, MB};

const MAX_FUNCTION_BYTES: u64 = MB;

/// The samples at an instruction or a line.
#[derive(Clone, Copy, Default)]
pub struct Hits {
    /// Those whose leaf is here.
    pub own: SampleSum,
    /// With those in a call, inlined or not, that is made here.
    pub total: SampleSum,
}

pub struct Instruction {
    /// As the binary counts them.
    pub addresses: Range<u64>,
    /// None where there is no code to read, or it is for another processor.
    pub text: Option<String>,
    /// Its source file and line, then those of the inlined calls that lead to it.
    pub lines: Vec<(String, u32)>,
    pub hits: Hits,
}

pub struct Listing {
    pub function: FunctionId,
    pub binary: PathBuf,
    pub hits: Hits,
    /// In the order of their addresses.
    pub instructions: Vec<Instruction>,
    /// The function's own comes first.
    pub files: Vec<SourceFile>,
}

impl Listing {
    /// The profile must have kept its addresses. Sources are also looked for under `source_folders`.
    pub fn of(
        profile: &Profile,
        function: FunctionId,
        symbols: &Symbols,
        source_folders: &[PathBuf],
    ) -> Result<Self> {
        let stacks = profile.distinct_stacks();
        Self::of_stacks(&profile.catalog, stacks, function, symbols, source_folders)
    }

    pub fn of_stacks<'a>(
        catalog: &Catalog,
        all_stacks: impl Iterator<Item = (&'a [FrameId], SampleSum)>,
        function: FunctionId,
        symbols: &Symbols,
        source_folders: &[PathBuf],
    ) -> Result<Self> {
        let image = catalog[function].image;
        let name = catalog.symbol(function);
        let refuse = |why: String| {
            ErrorKind::NotFound
                .because(format!("cannot list {name}: {} {why}", catalog.path(image)))
        };
        if catalog.is_kernel(image) {
            return Err(refuse(
                "is the kernel's, and only programs and libraries can be listed".into(),
            ));
        }
        let binary = symbols.binary(image, catalog).ok_or_else(|| {
            refuse(match (catalog[image].build_id, symbols.namesake(image, catalog)) {
                (None, _) => {
                    "has no build id in the recording, so no file can be shown to be it".into()
                }
                (Some(id), None) => {
                    format!("was not found; give --symbols a folder with build {id}")
                }
                (Some(id), Some(other)) => format!(
                    "is build {id}, and {} is another; give --symbols the build that was sampled",
                    printable_path(other)
                ),
            })
        })?;

        // Each stack's addresses in the function. A leaf elsewhere is None.
        let mut stacks = Vec::new();
        let mut sampled = BTreeSet::new();
        for (frames, tally) in all_stacks {
            let frames = frames.iter().map(|&frame| catalog[frame]).filter(|it| !it.is_inlined);
            let addresses: Vec<_> = frames
                .map(|it| {
                    it.address.filter(|_| it.function == function).and_then(|at| binary.linked(at))
                })
                .collect();
            if addresses.iter().any(Option::is_some) {
                sampled.extend(addresses.iter().flatten());
                stacks.push((addresses, tally));
            }
        }
        if stacks.is_empty() {
            return Err(refuse(
                "was found without its code; put the stripped binary beside its debug information"
                    .into(),
            ));
        }

        let mut instructions = instructions(&binary, &sampled);
        let index_at = |address: &u64| {
            instructions.partition_point(|it| it.addresses.start <= *address).saturating_sub(1)
        };
        let stacks: Vec<(Vec<_>, _)> = (stacks.into_iter())
            .map(|(addresses, tally)| {
                (addresses.iter().map(|it| it.as_ref().map(index_at)).collect(), tally)
            })
            .collect();
        let by_index =
            Shares::of(stacks.iter().map(|(indexes, tally)| (indexes.iter().copied(), *tally)));
        let by_line = Shares::of(stacks.iter().map(|(indexes, tally)| {
            let lines = indexes.iter().flat_map(|index| {
                let lines = index.map_or(&[][..], |index| &instructions[index].lines);
                lines.iter().map(Some).chain(lines.is_empty().then_some(None))
            });
            (lines, *tally)
        }));
        let hits = |it: Option<&Shares>| {
            it.map_or(Hits::default(), |it| Hits { own: it.own, total: it.total })
        };

        let mut lines = BTreeMap::<&str, BTreeMap<u32, Hits>>::new();
        for line in instructions.iter().flat_map(|it| &it.lines) {
            lines.entry(&line.0).or_default().insert(line.1, hits(by_line.get(&Some(line))));
        }
        let own_file =
            instructions.iter().find_map(|it| it.lines.last()).map(|(file, _)| file.as_str());
        let mut files: Vec<_> = (lines.iter())
            .filter(|(&path, lines)| {
                Some(path) == own_file || lines.values().any(|it| it.total.samples > 0)
            })
            .map(|(&path, lines)| {
                SourceFile::read(path, lines, Some(path) == own_file, source_folders)
            })
            .collect();
        files.sort_by_key(|file| Some(file.path.as_str()) != own_file);

        let own = stacks.iter().filter(|(indexes, _)| indexes[0].is_some()).map(|it| it.1).sum();
        let all = Hits { own, total: stacks.iter().map(|it| it.1).sum() };
        for (index, instruction) in instructions.iter_mut().enumerate() {
            instruction.hits = hits(by_index.get(&Some(index)));
        }
        Ok(Self { function, binary: binary.path, hits: all, instructions, files })
    }
}

/// Those of each symbol that holds a sampled address. An address with no code stands alone.
fn instructions(binary: &Binary, sampled: &BTreeSet<u64>) -> Vec<Instruction> {
    let mut found = Vec::<(Range<u64>, Option<String>)>::new();
    for &address in sampled {
        let floor = found.last().map_or(0, |(last, _)| last.end);
        if address < floor {
            continue;
        }
        let extent = binary.function_at(address).map(|(extent, _)| extent);
        let extent =
            extent.filter(|it| it.start >= floor && it.end - it.start <= MAX_FUNCTION_BYTES);
        match extent.and_then(|extent| disassemble(binary, extent)) {
            Some(decoded) => found.extend(decoded.into_iter().map(|(at, text)| (at, Some(text)))),
            None => found.push((address..address.saturating_add(1), None)),
        }
    }
    let describe = |(addresses, text): (Range<u64>, _)| {
        let lines = binary.scopes(addresses.start).into_iter().filter_map(|it| it.line).collect();
        Instruction { addresses, text, lines, hits: Hits::default() }
    };
    found.into_iter().map(describe).collect()
}
