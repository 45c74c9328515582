words! {
    /// The type of a register, a variable or an instruction.
    Type {
        Pred = "pred", B1 = "b1", B8 = "b8", B16 = "b16", B32 = "b32", B64 = "b64", B128 = "b128", U4 = "u4", U8 = "u8",
        U16 = "u16", U32 = "u32", U64 = "u64", S4 = "s4", S8 = "s8", S16 = "s16", S32 = "s32", S64 = "s64", U2 = "u2",
        S2 = "s2", U16x2 = "u16x2", S16x2 = "s16x2", F16 = "f16", F16x2 = "f16x2", Bf16 = "bf16", Bf16x2 = "bf16x2",
        Tf32 = "tf32", F32 = "f32", F32x2 = "f32x2", F64 = "f64", E4m3 = "e4m3", E5m2 = "e5m2", E4m3x2 = "e4m3x2",
        E5m2x2 = "e5m2x2", E3m2 = "e3m2", E2m3 = "e2m3", E2m1 = "e2m1", E3m2x2 = "e3m2x2", E2m3x2 = "e2m3x2",
        E2m1x2 = "e2m1x2", Ue8m0 = "ue8m0", Ue8m0x2 = "ue8m0x2", Ue4m3 = "ue4m3",
        Texref = "texref", Samplerref = "samplerref", Surfref = "surfref",
    }
}

words! {
    /// A state space.
    Space {
        Global = "global", Shared = "shared", SharedCta = "shared::cta", SharedCluster = "shared::cluster",
        Local = "local", Const = "const", Param = "param", ParamEntry = "param::entry", ParamFunc = "param::func",
    }
}

impl Type {
    /// The width in bits: 1 for a predicate, 8 for a float of six bits, 64 for a texture or surface handle,
    /// 0 for an unknown type.
    pub fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred | B1 => 1,
            U2 | S2 => 2,
            U4 | S4 | E2m1 => 4,
            B8 | U8 | S8 | E4m3 | E5m2 | E3m2 | E2m3 | E2m1x2 | Ue8m0 | Ue4m3 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 | E3m2x2 | E2m3x2 | Ue8m0x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F32x2 | F64 | Texref | Samplerref | Surfref => 64,
            B128 => 128,
            Other(_) => 0,
        }
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        use Type::*;
        matches!(self, S2 | S4 | S8 | S16 | S32 | S64 | S16x2)
    }

    pub fn is_float(self) -> bool {
        use Type::*;
        matches!(self, F16 | F16x2 | Bf16 | Bf16x2 | Tf32 | F32 | F32x2 | F64 | E4m3 | E5m2 | E4m3x2 | E5m2x2)
            || matches!(self, E3m2 | E2m3 | E2m1 | E3m2x2 | E2m3x2 | E2m1x2 | Ue8m0 | Ue8m0x2 | Ue4m3)
    }

    /// Whether this is a texture, sampler or surface reference.
    pub fn is_opaque(self) -> bool {
        matches!(self, Type::Texref | Type::Samplerref | Type::Surfref)
    }
}

impl Space {
    /// The space without its `::` qualifier.
    pub fn unqualified(self) -> Space {
        match self {
            Space::SharedCta | Space::SharedCluster => Space::Shared,
            Space::ParamEntry | Space::ParamFunc => Space::Param,
            other => other,
        }
    }
}
