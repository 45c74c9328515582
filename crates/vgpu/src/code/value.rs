//! What is known of a register across a whole group.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Width {
    Predicate,
    /// Held in 32 bits, of which the upper 16 mean nothing.
    Half,
    Word,
    Double,
    /// Pads the sources of a computation that has fewer than three.
    Absent,
}

impl Width {
    pub fn of_bits(bits: u32) -> Width {
        match bits {
            1 => Width::Predicate,
            0..=16 => Width::Half,
            17..=32 => Width::Word,
            _ => Width::Double,
        }
    }

    /// The bits that have a meaning.
    #[inline]
    pub fn mask(self) -> u64 {
        match self {
            Width::Absent => 0,
            Width::Predicate => 1,
            Width::Half => 0xffff,
            Width::Word => 0xffff_ffff,
            Width::Double => u64::MAX,
        }
    }

    /// The width of the storage.
    pub fn stored(self) -> Width {
        if self == Width::Half { Width::Word } else { self }
    }

    /// Rows for each warp.
    #[inline]
    pub fn rows(self) -> usize {
        if self == Width::Double { 2 } else { 1 }
    }
}

/// A register or a constant of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, align(8))]
pub(crate) struct Reg {
    /// The register's index among a frame's values.
    pub slot: u32,
    /// Three bytes keep the whole in one machine word.
    unit: [u8; 3],
    pub width: Width,
}

impl Reg {
    /// Before registers are allocated.
    pub const fn new(slot: u32, width: Width) -> Reg {
        Reg { slot, unit: [0; 3], width }
    }

    pub fn at_unit(self, unit: u32) -> Reg {
        let [unit @ .., 0] = unit.to_le_bytes() else { unreachable!("the number of registers is limited") };
        Reg { unit, ..self }
    }

    pub fn with_width(self, width: Width) -> Reg {
        Reg { width, ..self }
    }

    /// Where its lanes are kept, in units of one row for each warp.
    #[inline(always)]
    pub fn unit(self) -> usize {
        let [low, middle, high] = self.unit;
        (u32::from_le_bytes([low, middle, high, self.width as u8]) & 0xff_ffff) as usize
    }
}

/// An entry of a worker's table of lane patterns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PatternId(pub u16);

impl PatternId {
    pub const UNIFORM: PatternId = PatternId(0);
    /// Holds the addresses of the access in progress when they follow no known pattern.
    pub const SCRATCH: PatternId = PatternId(1);
    /// No pattern: each lane's value is in the register's rows.
    pub const LANES: PatternId = PatternId(0x8000);
}

/// A register's value in every lane: `base` plus the lane's offset in its pattern. It is two plain words, so that
/// it travels in machine registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub base: u64,
    /// From the top: the tag, the undefined flag and the pattern.
    facts: u64,
}

impl Value {
    const UNDEFINED: u64 = 1 << 16;

    #[inline]
    pub fn new(base: u64, tag: Tag, pattern: PatternId) -> Value {
        Value { base, facts: u64::from(tag.0) << 32 | u64::from(pattern.0) }
    }

    #[inline]
    pub fn uniform(base: u64) -> Value {
        Value { base, facts: 0 }
    }

    #[inline]
    pub fn pointer(base: u64, origin: Origin) -> Value {
        Value::new(base, origin.into(), PatternId::UNIFORM)
    }

    #[inline]
    pub fn tag(self) -> Tag {
        Tag((self.facts >> 32) as u32)
    }

    #[inline]
    pub fn pattern(self) -> PatternId {
        PatternId(self.facts as u16)
    }

    /// Some lane may have undefined bits, so the register's shadow counts.
    #[inline]
    pub fn is_undefined(self) -> bool {
        self.facts & Value::UNDEFINED != 0
    }

    #[inline]
    pub fn is_uniform(self) -> bool {
        self.pattern() == PatternId::UNIFORM
    }

    #[inline]
    pub fn is_in_lanes(self) -> bool {
        self.pattern().0 & PatternId::LANES.0 != 0
    }

    /// Neither uniform nor in lanes. Of a union: one of its values is so.
    #[inline]
    pub fn has_pattern(self) -> bool {
        self.pattern().0 & !PatternId::LANES.0 != 0
    }

    #[inline]
    pub fn with_base(self, base: u64) -> Value {
        Value { base, ..self }
    }

    #[inline]
    pub fn with_undefined(self, is_undefined: bool) -> Value {
        Value { facts: self.facts & !Value::UNDEFINED | if is_undefined { Value::UNDEFINED } else { 0 }, ..self }
    }

    /// Is tagged, undefined or in lanes if either is, and uniform if both are.
    #[inline]
    pub fn union(self, other: Value) -> Value {
        Value { base: 0, facts: self.facts | other.facts }
    }
}

/// The object that a pointer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A plain number, or a pointer that was loaded from memory.
    None,
    /// Made from pointers in a way that does not lead back to one, so adding it to a pointer loses that origin too.
    Mixed,
    /// An index into the launch's objects.
    Object(u32),
    /// An index into the kernel's shared variables.
    Shared(u32),
    /// The local frame at a depth of calls, or else one of its routine's arrays, counted from 1.
    Frame { depth: u32, array: u32 },
}

/// An [`Origin`] packed into a word, with two marks that recognise sub-word atomics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tag(pub u32);

impl Tag {
    pub const NONE: Tag = Tag(0);
    pub const MIXED: Tag = Tag(1);
    /// The position of an address within its word.
    pub const LOW_BITS: u32 = 1 << 28;
    /// An address rounded down to its word.
    pub const ALIGNED_DOWN: u32 = 1 << 29;
    const INDEX: u32 = Tag::LOW_BITS - 1;
    /// A frame's index has its depth above the number of the array.
    const ARRAY_BITS: u32 = 10;

    #[inline]
    pub fn origin(self) -> Origin {
        let index = self.0 & Tag::INDEX;
        match self.0 >> 30 {
            0 if index == 0 => Origin::None,
            0 => Origin::Mixed,
            1 => Origin::Object(index),
            2 => Origin::Shared(index),
            _ => Origin::Frame { depth: index >> Tag::ARRAY_BITS, array: index % (1 << Tag::ARRAY_BITS) },
        }
    }

    #[inline]
    pub fn has(self, mark: u32) -> bool {
        self.0 & mark != 0
    }

    #[inline]
    pub fn unmarked(self) -> Tag {
        Tag(self.0 & !(Tag::LOW_BITS | Tag::ALIGNED_DOWN))
    }

    /// The tag of a register whose lanes have either.
    #[inline]
    pub fn or_other(self, other: Tag) -> Tag {
        if self == other { self } else { Tag(Tag::MIXED.0 | self.0 & other.0 & Tag::ALIGNED_DOWN) }
    }
}

impl From<Origin> for Tag {
    #[inline]
    fn from(origin: Origin) -> Tag {
        if let Origin::Object(index) | Origin::Shared(index) = origin {
            debug_assert!(index <= Tag::INDEX, "the index would overwrite the tag's marks");
        }
        match origin {
            Origin::None => Tag::NONE,
            Origin::Mixed => Tag::MIXED,
            Origin::Object(index) => Tag(1 << 30 | index),
            Origin::Shared(index) => Tag(2 << 30 | index),
            Origin::Frame { depth, .. } if depth > Tag::INDEX >> Tag::ARRAY_BITS => Tag::MIXED,
            Origin::Frame { depth, array } => {
                Tag(3 << 30 | depth << Tag::ARRAY_BITS | if array >> Tag::ARRAY_BITS == 0 { array } else { 0 })
            }
        }
    }
}
