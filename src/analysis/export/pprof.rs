//! pprof's gzipped protobuf.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use flate2::write::GzEncoder;
use protobuf::Message;

use super::proto::pprof as proto;
use crate::analysis::catalog::{Catalog, CodeAddress, FrameId, FunctionId, ImageId, NameId};
use crate::analysis::profile::{Profile, SampleSum};
use crate::analysis::view::counts;
use crate::model::{printable, IntMap};

struct PprofBuilder<'a> {
    catalog: &'a Catalog,
    out: proto::Profile,
    strings: HashMap<String, i64>,
    mappings: IntMap<ImageId, u64>,
    functions: IntMap<(FunctionId, Option<NameId>), u64>,
    /// By the frame that was not inlined.
    locations: IntMap<FrameId, u64>,
}

pub fn write_pprof(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let catalog = &profile.catalog;
    let mut builder = PprofBuilder {
        catalog,
        out: proto::Profile::new(),
        strings: HashMap::new(),
        mappings: IntMap::default(),
        functions: IntMap::default(),
        locations: IntMap::default(),
    };
    builder.string("");
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);

    let weight = builder
        .measure(&profile.event, if profile.counts_time() { "nanoseconds" } else { "count" });
    builder.out.sample_types = vec![builder.measure("samples", "count"), weight.clone()];
    builder.out.period_type = Some(weight).into();
    builder.out.period = signed(profile.total.weight / profile.total.samples.max(1));
    let remarks = std::iter::once(counts(profile)).chain(profile.notes.iter().cloned());
    builder.out.comments = remarks.map(|remark| builder.string(&remark)).collect();
    let manifests = profile.sources.iter().filter_map(|source| source.manifest.as_ref());
    let start = manifests.clone().map(|it| it.start.realtime_ns()).min();
    builder.out.start_realtime_ns = signed(start.unwrap_or(0));
    builder.out.duration_ns =
        signed(manifests.map(|it| it.duration_ns()).fold(0, u64::saturating_add));

    // pprof takes the first mapping for the program's.
    if let Some((frames, _)) = profile.distinct_stacks().max_by_key(|(_, tally)| tally.weight) {
        builder.mapping(catalog.image_of(frames[0]));
    }
    let mut sums = BTreeMap::<_, SampleSum>::new();
    for sum in profile.sources.iter().flat_map(|source| &source.sums) {
        sums.entry((sum.thread, sum.stack)).or_default().add(sum.tally);
    }
    for ((thread, stack), tally) in sums {
        let physical = catalog[stack].split_inclusive(|&frame| !catalog[frame].is_inlined);
        let locations = physical.map(|frames| builder.location(frames)).collect();
        let pid = thread.pid.to_string();
        let tid = thread.tid.to_string();
        let labels = [
            ("process", &catalog[thread.process_name]),
            ("thread", &catalog[thread.name]),
            ("pid", &pid),
            ("tid", &tid),
        ];
        let label = |(key, text)| proto::Label {
            key: builder.string(key),
            text: builder.string(text),
            ..Default::default()
        };
        let labels = labels.map(label).into();
        let values = [tally.samples, tally.weight].map(signed).into();
        builder.out.samples.push(proto::Sample { locations, values, labels, ..Default::default() });
    }
    let mut packed = GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&builder.out.write_to_bytes()?)?;
    packed.try_finish()
}

impl PprofBuilder<'_> {
    /// pprof prints names to a terminal as they are.
    fn string(&mut self, text: &str) -> i64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.out.strings.push(printable(text));
            *self.strings.entry(text.into()).or_insert(self.out.strings.len() as i64 - 1)
        })
    }

    fn measure(&mut self, name: &str, unit: &str) -> proto::Measure {
        proto::Measure { name: self.string(name), unit: self.string(unit), ..Default::default() }
    }

    fn location(&mut self, frames: &[FrameId]) -> u64 {
        let holder = frames[frames.len() - 1];
        if let Some(&id) = self.locations.get(&holder) {
            return id;
        }
        let id = self.out.locations.len() as u64 + 1;
        let address = match self.catalog[holder].address {
            Some(CodeAddress::Linked(address)) => address,
            _ => 0,
        };
        let mapping = self.mapping(self.catalog.image_of(holder));
        let lines = frames.iter().map(|&frame| self.line(frame)).collect();
        self.out.locations.push(proto::Location {
            id,
            mapping,
            address,
            lines,
            ..Default::default()
        });
        *self.locations.entry(holder).or_insert(id)
    }

    fn mapping(&mut self, image: ImageId) -> u64 {
        let next = self.out.mappings.len() as u64 + 1;
        let id = *self.mappings.entry(image).or_insert(next);
        if id == next {
            let build_id =
                self.catalog[image].build_id.map(|it| it.to_string()).unwrap_or_default();
            let path = self.string(self.catalog.path(image));
            let build_id = self.string(&build_id);
            self.out.mappings.push(proto::Mapping {
                id,
                end: u64::MAX,
                path,
                build_id,
                has_functions: true,
                ..Default::default()
            });
        }
        id
    }

    fn line(&mut self, frame: FrameId) -> proto::Line {
        let catalog = self.catalog;
        let next = self.out.functions.len() as u64 + 1;
        let function = catalog.function_of(frame);
        let line = catalog[frame].line;
        let id = *self.functions.entry((function, line.map(|it| it.file))).or_insert(next);
        if id == next {
            let name = self.string(catalog.symbol(function));
            let file = line.map_or(0, |line| self.string(&catalog[line.file]));
            self.out.functions.push(proto::Function { id, name, file, ..Default::default() });
        }
        proto::Line {
            function: id,
            number: line.map_or(0, |it| it.number.into()),
            ..Default::default()
        }
    }
}
