//! Which object a computed pointer still points into. When in doubt the origin is dropped, and the access is
//! judged by its address: a wrong origin would raise a false alarm.

use crate::code::{Nature, Origin, Tag, Value, Width};
use ptx_analysis::origins::MAX_ALIGNMENT;

/// No offset is this large, so such a number is a pointer of unknown origin.
const SMALLEST_POINTER: i64 = 1 << 44;

/// The tag of a result, when a source has one or the operation is an `and`. Each base is some active lane's value.
#[inline(always)]
pub(super) fn result_tag(nature: Nature, width: Width, a: Value, b: Value) -> Tag {
    let (left, right) = (a.tag().unmarked(), b.tag().unmarked());
    let is_offset = |value: Value| (-SMALLEST_POINTER..SMALLEST_POINTER).contains(&(value.base as i64));
    match nature {
        _ if width == Width::Predicate => Tag::NONE,
        Nature::Subtract if b.tag().has(Tag::LOW_BITS) => Tag(left.0 | Tag::ALIGNED_DOWN),
        Nature::Add if right == Tag::NONE && b.is_uniform() && b.base == 0 => a.tag(),
        // A conversion between state spaces adds a window's address to a shared or local pointer.
        Nature::Add | Nature::Subtract if right == Tag::NONE && (is_offset(b) || is_in_window(left)) => {
            if is_offset(b) { left } else { a.tag() }
        }
        Nature::Add if left == Tag::NONE && is_offset(a) => right,
        Nature::Or if right == Tag::NONE && b.is_uniform() && b.base < 1 << 12 => left,
        Nature::And => masked(left, right, width, b),
        Nature::Select => a.tag().or_other(b.tag()),
        Nature::Readdress => a.tag(),
        Nature::Widen { .. } | Nature::Truncate if is_in_window(left) => a.tag(),
        Nature::Widen { .. } | Nature::Truncate if a.tag().has(Tag::LOW_BITS) => a.tag(),
        _ => Tag::MIXED,
    }
}

/// Shared and local pointers survive in 32 bits.
fn is_in_window(tag: Tag) -> bool {
    matches!(tag.origin(), Origin::Shared(_) | Origin::Frame(_))
}

fn masked(left: Tag, right: Tag, width: Width, mask: Value) -> Tag {
    let lost = if left == Tag::NONE && right == Tag::NONE { Tag::NONE } else { Tag::MIXED };
    match (mask.is_uniform() && right == Tag::NONE, mask.base, !mask.base & width.mask()) {
        (true, 2 | 3, _) if width == Width::Double => Tag(lost.0 | Tag::LOW_BITS),
        (true, _, 2 | 3 | 7) if width == Width::Double || is_in_window(left) => Tag(left.0 | Tag::ALIGNED_DOWN),
        (true, _, ..MAX_ALIGNMENT) => left,
        _ => lost,
    }
}
