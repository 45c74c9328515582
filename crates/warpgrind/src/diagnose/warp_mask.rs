//! Warp operations whose mask does not match the lanes that take part.

use super::Draft;
use super::dialect::Language;
use super::phrases::{lanes, volume};
use super::scene::{KernelScene, Worded};
use super::uninitialized_read::with_use;
use crate::source::expression::Focus;
use findings::{DevicePlace, Kind, Role, ValueUse};

const WARP_CALL: Focus = Focus::Call("sync");

pub fn absent_lane(at: &KernelScene, source_lane: u32, used: &ValueUse) -> Draft {
    let message = format!("{} a value shuffled from a lane that is not there", at.threads_do("use"));
    let blamed = at.blamed(WARP_CALL).labelled(format!("lane {source_lane} takes no part, so its value is undefined"));
    let block = volume(at.launch.shape.block);
    let help = if !block.is_multiple_of(32) && u64::from(source_lane) >= block % 32 {
        format!(
            "a block of {block} threads ends in a warp of {} lanes; use the result only if its lane exists",
            block % 32
        )
    } else {
        "keep every lane in the shuffle and give the spare ones a neutral value, or use the result only if its lane took part".into()
    };
    with_use(at, Kind::WarpMask, message, blamed, used).places(at.launched()).help(help)
}

pub fn caller_left_out(at: &KernelScene, mask: u32, lane: u32) -> Draft {
    let message = format!("{} a warp operation with a mask that leaves out the caller", at.threads_do("call"));
    let named = if mask == 0 { "no lane".into() } else { lanes(mask) };
    let label = format!("lane {lane} calls this, but the mask {mask:#010x} names {named}");
    Draft::new(Kind::WarpMask, message, at.blamed(WARP_CALL).labelled(label))
        .places(at.launched())
        .note(at.which_threads())
        .help(
            "every calling lane must be in the mask; widen the mask, or keep the other lanes from the call".to_owned(),
        )
}

pub fn lanes_never_arrive(at: &KernelScene, mask: u32, missing: u32, missing_at: Option<&DevicePlace>) -> Draft {
    let ballot = if at.dialect().language == Language::Numba { "cuda.ballot_sync" } else { "__ballot_sync" };
    let (what, label, absent, help) = if at.defect.place.instruction.contains("wgmma.") {
        (
            "at a product for warps",
            "all four warps of a warp group issue this together".into(),
            "another of its warps".into(),
            "let whole warp groups take the branch: its condition may depend on `threadIdx.x / 128`, but on nothing finer".into(),
        )
    } else {
        (
            "in a warp operation for lanes",
            format!("the mask {mask:#010x} also names {}", lanes(missing)),
            lanes(missing),
            format!("compute the mask with `{ballot}` before the branch, so that it names exactly the lanes that come"),
        )
    };
    let message = format!("{} {what} that never come", at.threads_do("wait"));
    let elsewhere = missing_at.map(|place| {
        at.scene.device(Role::Stuck, place, Focus::Statement).labelled(format!("{absent} went here instead"))
    });
    Draft::new(Kind::WarpMask, message, at.blamed(WARP_CALL).labelled(label))
        .places(elsewhere)
        .places(at.launched())
        .note(at.which_threads())
        .help(help)
}
