//! Registers that a thread shares with a `wgmma`, or that warp groups hand to each other.

use super::Draft;
use super::asynchronous;
use super::phrases::verb;
use super::scene::{KernelScene, Worded};
use crate::source::expression::Focus;
use findings::{AccessKind, AsyncWork, DevicePlace, Kind, MissingOrder, RegisterRace, RegisterShortage, Role};

pub fn race(at: &KernelScene, race: &RegisterRace) -> Draft {
    let (what, doing) =
        if race.is_accumulator { ("an accumulator", "writing") } else { ("a fragment of A", "reading") };
    let message =
        format!("{} {what} while an asynchronous product may still be {doing} it", at.threads_do(verb(race.kind)));
    let blamed = at.blamed(Focus::Statement).labelled(format!("{}s the register", verb(race.kind)));
    let product = at.scene.device(Role::OtherAccess, &race.product, Focus::Statement);
    let (place, note, help) = asynchronous::remedy(at, &race.lack, AsyncWork::Product, AccessKind::Write, "");
    let mut draft = Draft::new(Kind::SharedRace, message, blamed)
        .places([product.labelled("the product has its registers until a wait covers it")])
        .places(place)
        .places(at.launched())
        .note(at.which_threads())
        .note(note)
        .help(help);
    (draft.missing_order, draft.finding.facts.access) = (Some(MissingOrder::AsyncWait), Some(race.kind));
    draft
}

pub fn unfenced(at: &KernelScene, access: Option<&DevicePlace>) -> Draft {
    let (lack, remedy) = match access {
        Some(_) => ("since its registers were last used", "between that use and this product"),
        None => ("before it", "before this product, once its registers have their values"),
    };
    let message = format!("{} an asynchronous product with no `wgmma.fence` {lack}", at.threads_do("issue"));
    // A race has two places.
    let other = at.scene.device(Role::OtherAccess, access.unwrap_or(&at.defect.place), Focus::Statement);
    let label = if access.is_some() { "the registers were last used here" } else { "no fence has come before" };
    let mut draft = Draft::new(Kind::SharedRace, message, at.blamed(Focus::Statement).labelled("the product"))
        .places([other.labelled(label)])
        .places(at.launched())
        .note(
            "the PTX ISA leaves the result undefined; ptxas often adds the fence itself, so this is only a warning"
                .to_owned(),
        )
        .help(format!("put `wgmma.fence.sync.aligned` {remedy}"));
    draft.missing_order = Some(MissingOrder::Fence);
    draft
}

/// Adds the arithmetic of a handover that cannot happen, and its cure.
pub fn explain(shortage: &RegisterShortage, draft: Draft) -> Draft {
    let RegisterShortage { at_entry, shares, .. } = shortage;
    let (groups, asked) = (shares.len() as u32, shares.iter().sum::<u32>());
    let terms: Vec<String> = shares.iter().map(u32::to_string).collect();
    let (pool, takers) = (groups * at_entry, shares.iter().filter(|&share| share > at_entry).count() as u32);
    let kept: u32 = shares.iter().filter(|&share| share <= at_entry).sum();
    let help = match shares.iter().any(|share| share < at_entry) {
        true => format!(
            "make the counts add up to at most {pool}: ask for {} with `setmaxnreg.inc`, or give up more with `setmaxnreg.dec`",
            (pool - kept) / takers.max(1) / 8 * 8
        ),
        false => format!(
            "let the other warp groups give up {} registers with `setmaxnreg.dec` before they wait for this one",
            asked - pool
        ),
    };
    draft
        .note(format!(
            "the warp groups hold or ask for {} = {asked} registers a lane, but the block started with {groups} × {at_entry} = {pool}",
            terms.join(" + ")
        ))
        .help(help)
}
