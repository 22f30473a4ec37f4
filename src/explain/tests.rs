//! A 60 Hz loop, with one frame that goes wrong.

use super::*;
use crate::model::proto::manifest::Manifest;
use crate::model::{Sleep, SleepState, Waker, WakerKind, MILLISECOND, SECOND};

const MS: Nanos = MILLISECOND;
const IDLE: &str = "main wait_for_vsync libc:nanosleep";
const DRAW: &str = "main frame draw";

/// `IMAGE@NAME`, or `libc:NAME`, or a name in the app.
fn function(frame: &str) -> Function {
    let in_libc = frame.strip_prefix("libc:").map(|name| ("/lib/libc.so.6", name));
    let (image, name) = in_libc.or(frame.split_once('@')).unwrap_or(("/app", frame));
    Function { name: name.into(), image: image.into() }
}

struct Script(Vec<Moment>, Nanos);

impl Script {
    fn explain(&self, trigger: &Trigger) -> Explanation {
        explain(trigger, 7, &Evidence::new(&Manifest::default(), self.0.clone()))
    }

    fn add(&mut self, state: State, frames: &str, millis: u64) {
        let stack: Arc<[_]> = frames.split(' ').map(function).collect();
        let name: Arc<str> = "app".into();
        let length = if state == State::Running { MS } else { millis * MS };
        for _ in 0..millis * MS / length {
            self.1 += length;
            let process_name = name.clone();
            let thread_name = name.clone();
            let stack = stack.clone();
            self.0.push(Moment {
                time: self.1,
                length,
                cpu: 0,
                pid: 7,
                tid: 7,
                state,
                process_name,
                thread_name,
                stack,
            });
        }
    }

    fn frames(&mut self, count: u32) {
        for _ in 0..count {
            self.add(State::Running, DRAW, 4);
            self.add(State::Asleep, IDLE, 12);
        }
    }
}

fn explain_stall(reported: bool, stall: impl Fn(&mut Script)) -> Explanation {
    let mut timeline = Script(Vec::new(), 1000 * MS);
    timeline.frames(100);
    let from = timeline.1;
    stall(&mut timeline);
    let lasted_ns = reported.then_some(timeline.1 - from);
    let trigger = Trigger {
        pid: Some(7),
        lasted_ns,
        ended_monotonic_ns: Some(timeline.1),
        ..Default::default()
    };
    timeline.frames(30);
    timeline.explain(&trigger)
}

#[test]
fn each_kind_of_stall_is_told_apart_with_or_without_its_length() {
    for (state, frames, expected) in [
        (State::Running, "main frame decode libc:memcpy", "ran in decode"),
        (State::Running, DRAW, "ran in draw"),
        (State::Asleep, "main frame back_off libc:nanosleep", "slept in back_off"),
        (
            State::Asleep,
            "main frame take_cache libc:pthread_mutex_lock",
            "waited for a lock in take_cache",
        ),
        (State::Asleep, "main frame save libc:fsync", "waited for file I/O in save"),
        (State::Runnable, DRAW, "waited for a CPU"),
    ] {
        for reported in [true, false] {
            assert_eq!(
                explain_stall(reported, |timeline| timeline.add(state, frames, 80)).cause_text(),
                expected
            );
        }
    }
}

#[test]
fn ordinary_frames_are_no_stall() {
    for (reported, frames) in [(true, 2), (true, 30), (false, 30)] {
        assert_eq!(
            explain_stall(reported, |timeline| timeline.frames(frames)).own.cause,
            Cause::NoStall
        );
    }
}

#[test]
fn slow_work_on_a_busy_cpu_is_blamed_on_the_work() {
    let explanation = explain_stall(true, |timeline| {
        for _ in 0..10 {
            timeline.add(State::Running, "main frame decode", 5);
            timeline.add(State::Runnable, "main frame decode", 10);
        }
    });
    assert_eq!(
        explanation.verdict(),
        "app ran in decode for 150 ms of a 150 ms stall, 100 ms of it waiting for a CPU"
    );
}

#[test]
fn the_verdicts_article_suits_its_number() {
    for (millis, ending) in [(80, "an 80"), (110, "a 110"), (812, "an 812"), (1800, "a 1800")] {
        let stall = |timeline: &mut Script| timeline.add(State::Running, "main decode", millis);
        let verdict = explain_stall(true, stall).verdict();
        assert!(verdict.ends_with(&format!(" of {ending} ms stall")), "{verdict}");
    }
}

#[test]
fn a_stall_with_no_samples_makes_no_claim() {
    assert_eq!(
        explain_stall(true, |timeline| timeline.1 += 300 * MS).own.cause,
        Cause::TooFewSamples
    );
}

/// A stall in `decode`, which the report calls `frames` skipped frames at 60 Hz.
fn explain_skipped(frames: u32, millis: u64, is_kept: impl Fn(&Moment) -> bool) -> Explanation {
    let mut timeline = Script(Vec::new(), 1000 * MS);
    timeline.frames(300);
    timeline.add(State::Running, "main frame decode", millis);
    let trigger = Trigger {
        pid: Some(7),
        lasted_ns: Some(u64::from(frames) * SECOND / 60),
        lasted_is_estimate: Some(true),
        skipped_frames: Some(frames),
        ended_monotonic_ns: Some(timeline.1),
        ..Default::default()
    };
    timeline.frames(30);
    timeline.0.retain(is_kept);
    timeline.explain(&trigger)
}

#[test]
fn skipped_frames_take_the_rate_that_fits_the_history_even_with_no_samples_off_a_cpu() {
    for (frames, millis) in [(72, 600), (72, 800), (72, 1200), (36, 1200), (72, 500)] {
        let expected =
            format!("app ran in decode for {millis} ms of an estimated {millis} ms stall");
        assert_eq!(explain_skipped(frames, millis, |_| true).verdict(), expected);
        let on_cpu = explain_skipped(frames, millis, |moment| moment.state == State::Running);
        assert_eq!(on_cpu.verdict(), expected);
    }
}

#[test]
fn history_that_starts_inside_the_stall_does_not_give_the_rate() {
    let late = explain_skipped(72, 1200, |moment| moment.time > 6350 * MS);
    assert_eq!(late.basis, Basis::Assumed);
}

fn missed_frame(millis: u64, reported_at: Nanos) -> Trigger {
    Trigger {
        pid: Some(7),
        lasted_ns: Some(millis * MS),
        ended_monotonic_ns: Some(reported_at),
        end_is_unknown: Some(true),
        ..Default::default()
    }
}

#[test]
fn a_frame_that_is_reported_late_is_looked_for_by_its_length() {
    let mut timeline = Script(Vec::new(), 1000 * MS);
    for (frames, millis) in [("main frame inflate", 300), ("main frame decode", 80)] {
        timeline.frames(50);
        timeline.add(State::Running, frames, millis);
    }
    timeline.frames(50);
    let reported_at = timeline.1;
    timeline.add(State::Running, "main frame later", 900);
    timeline.frames(5);
    let cause = |millis| timeline.explain(&missed_frame(millis, reported_at)).cause_text();
    assert_eq!(cause(85), "ran in decode");
    assert_eq!(cause(0), "ran in inflate");
    assert_eq!(cause(900), "has no stall like the reported one in its history");
}

#[test]
fn of_an_interactions_frames_the_longest_is_explained() {
    let frames = [20, 90, 30].map(|millis| missed_frame(millis, SECOND));
    assert_eq!(main_trigger(&frames), Some(&frames[1]));
}

#[test]
fn a_wait_is_called_by_its_name_and_placed_in_the_programs_own_function() {
    use SleepState::*;
    let java_call = "com.app.Store.load android.content.IProvider$Stub$Proxy.query \
                     android.os.BinderProxy.transact boot.oat@art_jni_trampoline \
                     libandroid_runtime.so@libandroid_runtime.so[+1a2b] \
                     libbinder.so@android::IPCThreadState::talkWithDriver libc:ioctl";
    let native_call = "compose libgui.so@android::gui::BpSurfaceComposer::apply(int) \
                       libbinder.so@android::IPCThreadState::waitForResponse libc:ioctl";
    let monitor = "com.app.Cache.get libart.so@art::Monitor::Lock libart.so@art::ConditionVariable::Wait libc:syscall";
    let collection = "com.app.Json.parse libart.so@art::gc::Heap::WaitForGcToComplete \
                      libart.so@art::ConditionVariable::Wait libc:syscall";
    let frozen = "draw libc:nanosleep [kernel.kallsyms]@get_signal [kernel.kallsyms]@schedule";
    let fault = "blit [kernel.kallsyms]@exc_page_fault [kernel.kallsyms]@filemap_fault";
    for (frames, state, wait, place) in [
        (java_call, Interruptible, Wait::Binder, "com.app.Store.load"),
        (native_call, Interruptible, Wait::Binder, "compose"),
        (monitor, Interruptible, Wait::Lock, "com.app.Cache.get"),
        (collection, Interruptible, Wait::GarbageCollection, "com.app.Json.parse"),
        (frozen, Interruptible, Wait::Frozen, "draw"),
        ("draw libc:nanosleep", Stopped, Wait::Stopped, "draw"),
        (fault, Uninterruptible, Wait::PageFault, "blit"),
        ("blit libc:memcpy", Uninterruptible, Wait::PageFault, "blit"),
        ("load libc:read", Uninterruptible, Wait::Io, "load"),
        ("load libc:read", Interruptible, Wait::Poll, "load"),
        (
            "app::get std::sys::sync::mutex::futex::Mutex::lock_contended libc:syscall",
            Interruptible,
            Wait::Lock,
            "app::get",
        ),
    ] {
        let stack: Vec<_> = frames.split_whitespace().map(function).collect();
        assert_eq!(frames::wait_of(&stack, state), wait, "{frames}");
        assert_eq!(&*stack[frames::own_function(&stack).unwrap()].name, place);
    }
}

/// The main thread waits for 300 ms, while thread 8 computes or waits for a CPU, and a waker of this
/// kind ends the wait there.
fn explain_beside_a_busy_thread(
    frames: &str,
    state: SleepState,
    kind: WakerKind,
    preempted_ms: u64,
) -> Explanation {
    let mut main = Script(Vec::new(), 1000 * MS);
    main.frames(50);
    let mut busy = Script(Vec::new(), main.1);
    main.add(State::Asleep, frames, 300);
    busy.add(State::Running, "worker crunch", 100);
    if preempted_ms > 0 {
        busy.add(State::Runnable, "worker crunch", preempted_ms);
    }
    busy.add(State::Running, "worker crunch", 200 - preempted_ms);
    let span = Span::ending_at(main.1, 300 * MS);
    main.frames(5);
    main.0.extend(busy.0.into_iter().map(|moment| Moment { tid: 8, ..moment }));
    main.0.sort_by_key(|moment| moment.time);

    let waker = Waker { kind, pid: 7, tid: 8 };
    let sleep = Sleep { pid: 7, tid: 7, span, state, waker, is_snapshot: false };
    let manifest =
        Manifest { sleeps: vec![(&sleep).into()], traced_tids: vec![7], ..Manifest::default() };
    let trigger = Trigger {
        kind: Some("jank".into()),
        pid: Some(7),
        lasted_ns: Some(span.length()),
        ended_monotonic_ns: Some(span.to),
        ..Trigger::default()
    };
    explain(&trigger, 7, &Evidence::new(&manifest, main.0))
}

#[test]
fn only_a_thread_that_was_waited_for_is_blamed() {
    use SleepState::*;
    for (frames, state, waker, root_tid) in [
        ("main get libc:pthread_mutex_lock", Interruptible, WakerKind::Thread, 8),
        ("main nap libc:nanosleep", Interruptible, WakerKind::Thread, 7),
        ("main get libc:recv", Interruptible, WakerKind::Interrupt, 7),
        ("main get libc:recv", Interruptible, WakerKind::SoftInterrupt, 7),
        ("main save libc:fsync", Uninterruptible, WakerKind::Thread, 7),
    ] {
        let explanation = explain_beside_a_busy_thread(frames, state, waker, 0);
        assert_eq!(explanation.own.tid, 7);
        assert_eq!(explanation.root().unwrap().tid, root_tid, "{}", explanation.verdict());
    }
}

#[test]
fn a_holder_that_was_preempted_is_not_said_to_have_run_all_the_time() {
    let verdict = |preempted_ms| {
        let frames = "main get libc:pthread_mutex_lock";
        let state = SleepState::Interruptible;
        explain_beside_a_busy_thread(frames, state, WakerKind::Thread, preempted_ms).verdict()
    };
    assert!(verdict(0).ends_with("which ran in crunch"), "{}", verdict(0));
    let preempted = verdict(120);
    assert!(preempted.ends_with("ran in crunch, 120 ms of it waiting for a CPU"), "{preempted}");
}

#[test]
fn the_headline_of_io_on_a_busy_machine_agrees_with_the_split() {
    let explanation = explain_stall(true, |timeline| {
        for _ in 0..10 {
            timeline.add(State::Asleep, "main frame save libc:fsync", 8);
            timeline.add(State::Runnable, "main frame save libc:fsync", 32);
        }
    });
    assert_eq!(
        explanation.verdict(),
        "app waited for a CPU for 320 ms of a 400 ms stall; it also waited for file I/O in save for 80 ms"
    );
}

#[test]
fn a_rare_callee_among_unnamed_frames_is_not_taken_for_the_cause() {
    let explanation = explain_stall(true, |timeline| {
        timeline.add(State::Running, "main run_script app app", 200);
        timeline.add(State::Running, "main run_script app app count_steps app", 4);
    });
    assert_eq!(explanation.cause_text(), "ran in run_script");
}
