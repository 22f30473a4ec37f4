//! The kernel's frames, named from vmlinux and modules. These are built here, and objdump says where
//! their calls are.

use crate::desk::*;
use crate::handmade::{Handmade, KERNEL, USER};

const RELEASE: &str = "6.6.30-android15-8-gabc";
const FUNCTIONS: u64 = 300;
/// The kernel's random offset, and where it has loaded the module.
const SLIDE: u64 = 0x2a40_0000;
const MODULE: u64 = 0xffff_ffff_c01a_7000;

#[derive(Clone, Copy)]
struct Machine {
    tools: &'static str,
    flags: &'static str,
    call: &'static str,
    /// From a return address back to the call site that a capture stores.
    step_back: u64,
}

const ARM64: Machine =
    Machine { tools: "aarch64-linux-gnu-", flags: "-fno-pic", call: "bl\t", step_back: 4 };
const X86_64: Machine = Machine {
    tools: "x86_64-linux-gnu-",
    flags: "-fno-pic -mcmodel=kernel",
    call: "call ",
    step_back: 1,
};

struct Call {
    function: String,
    site: u64,
}

impl Machine {
    /// Functions of seeded lengths, each of which calls the one before.
    fn compile(self, desk: &Desk, prefix: &str, seed: u64, output: &str) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut source =
            format!("const char {prefix}_banner[] = \"Linux version {RELEASE} (a@b)\";\n");
        source += &format!("volatile int {prefix}_sink; void {prefix}0(void) {{}}\n");
        for index in 1..FUNCTIONS {
            let work = format!("{prefix}_sink++;").repeat(random.usize(1..9));
            source += &format!(
                "void {prefix}{index}(void) {{ {work} {prefix}{}(); {work} }}\n",
                index - 1
            );
        }
        desk.put("code.c", source.as_bytes());
        desk.put("symbols/placeholder", b"");
        desk.tool(
            &format!("{}gcc", self.tools),
            &format!("-g -nostdlib {} code.c {output}", self.flags),
        );
    }

    fn build_vmlinux(self, desk: &Desk, seed: u64) {
        let id = format!("{seed:02x}").repeat(20);
        let link = format!(
            "-Wl,-Ttext={KERNEL_TEXT:#x},--defsym=_text=sched0,-e,sched0,--build-id=0x{id}"
        );
        self.compile(desk, "sched", seed, &format!("-static -no-pie {link} -o symbols/vmlinux"));
    }

    fn calls(self, desk: &Desk, file: &str, shift: u64) -> Vec<Call> {
        let listing =
            desk.tool(&format!("{}objdump", self.tools), &format!("-d --no-show-raw-insn {file}"));
        let lines: Vec<_> = listing.lines().collect();
        let mut function = "";
        let mut calls = Vec::new();
        for pair in lines.windows(2) {
            if let Some((_, name)) = pair[0].strip_suffix(">:").and_then(|it| it.split_once('<')) {
                function = name;
            } else if pair[0].contains(self.call) {
                let next =
                    u64::from_str_radix(pair[1].split(':').next().unwrap().trim(), 16).unwrap();
                calls.push(Call { function: function.into(), site: next + shift - self.step_back });
            }
        }
        calls
    }
}

/// Samples stacks of three calls each. Gives the folded stacks that are right for them.
fn sample(file: &mut Handmade, calls: &[Call]) -> Vec<String> {
    let stack = |three: &[Call]| {
        file.sample(
            0,
            UI_THREAD,
            1,
            &[KERNEL, three[0].site, three[1].site, three[2].site, USER, MAIN],
        );
        format!("app;main;{};{};{} 1", three[2].function, three[1].function, three[0].function)
    };
    let mut stacks: Vec<_> = calls.chunks_exact(3).map(stack).collect();
    stacks.sort();
    stacks
}

fn of_stock_tier(calls: &[Call]) -> (Handmade, Vec<String>) {
    let mut file = app(&["cpu-clock"]);
    file.text_feature(4, RELEASE)
        .unnamed_kernel(&Vec::from_iter(calls.iter().map(|call| call.site)));
    let stacks = sample(&mut file, calls);
    (file, stacks)
}

#[test]
fn with_no_kallsyms_the_kernel_and_a_module_are_placed_by_their_call_sites() {
    for machine in [ARM64, X86_64] {
        let desk = Desk::new();
        if !desk.has(&format!("{}gcc", machine.tools)) {
            continue;
        }
        machine.build_vmlinux(&desk, 1);
        machine.compile(&desk, "wifi", 2, "-c -o symbols/wifi.ko");
        machine.compile(&desk, "modem", 3, "-c -o symbols/modem.ko");
        let mut calls = machine.calls(&desk, "symbols/vmlinux", SLIDE);
        calls.truncate(90);
        calls
            .extend(machine.calls(&desk, "symbols/wifi.ko", MODULE).into_iter().skip(100).take(45));
        let (mut file, stacks) = of_stock_tier(&calls);
        desk.put("a", &file.bytes());

        assert_eq!(desk.folded("a").0, "app;main;[kernel] 45\n");
        assert!(desk.text("report a").contains("give --symbols that kernel's vmlinux"));
        assert_eq!(Vec::from_iter(desk.folded("a --symbols symbols").0.lines()), stacks);
        let images = cells(
            &desk.json("report a --symbols symbols --sort image")["rows"],
            &["image", "self_samples"],
        );
        assert_eq!(images[..2], ["[kernel.kallsyms] 30", "wifi.ko 15"]);
        assert!(desk.text("report a --symbols symbols --sort line").contains("code.c:"));

        let assert_unused = |file: &Handmade| {
            desk.put("a", &file.bytes());
            let report = desk.text("report a --symbols symbols");
            assert!(
                report.contains("vmlinux was not used") && !report.contains("sched"),
                "{report}"
            );
        };
        assert_unused(file.text_feature(4, "6.6.31"));
        assert_unused(&of_stock_tier(&calls[..3]).0);
        // Another build of the same release.
        machine.build_vmlinux(&desk, 4);
        assert_unused(&of_stock_tier(&calls).0);
    }
}

#[test]
fn perfs_recording_places_them_by_their_build_ids_and_mappings() {
    let desk = Desk::new();
    if !desk.has("aarch64-linux-gnu-gcc") {
        return;
    }
    ARM64.build_vmlinux(&desk, 1);
    ARM64.compile(
        &desk,
        "wifi",
        2,
        &format!("-r -Wl,--build-id=0x{} -o symbols/wifi.ko", "02".repeat(20)),
    );
    let mut calls = ARM64.calls(&desk, "symbols/vmlinux", SLIDE);
    calls.truncate(3);
    calls.extend(ARM64.calls(&desk, "symbols/wifi.ko", MODULE).into_iter().take(3));
    let mut file = app(&["cpu-clock"]);
    let text = KERNEL_TEXT + SLIDE;
    file.map_kernel(text, 1 << 24, text, b"[kernel.kallsyms]_text")
        .build_id(b"[kernel.kallsyms]", [1; 20]);
    file.map_kernel(MODULE, 1 << 20, 0, b"/lib/modules/wifi.ko.xz")
        .build_id(b"/lib/modules/wifi.ko.xz", [2; 20]);
    let stacks = sample(&mut file, &calls);
    desk.put("a", &file.bytes());
    assert_eq!(Vec::from_iter(desk.folded("a --symbols symbols").0.lines()), stacks);
    assert_eq!(desk.json("report a --symbols symbols")["notes"], serde_json::json!([]));

    ARM64.build_vmlinux(&desk, 4);
    assert!(!desk.folded("a --symbols symbols").0.contains("sched"));
}
