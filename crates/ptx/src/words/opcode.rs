//! Every opcode, with its category. [`crate::Effects`] and the virtual GPU's decoder go by the category.

macro_rules! opcodes {
    ($($(#[$doc:meta])* $category:ident { $($variant:ident = $text:literal),* $(,)? })*) => {
        words! {
            /// The first word of an instruction. The rest are suffixes: `cp.async.bulk` is `Cp` with `Async` and
            /// `Bulk`.
            Opcode { $($($variant = $text,)*)* }
        }

        /// Opcodes that have the same effects.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Category {
            $($(#[$doc])* $category,)*
            /// An opcode that is not in the table. It may do anything.
            Unknown,
        }

        impl Opcode {
            pub fn category(self) -> Category {
                match self {
                    $($(Opcode::$variant)|* => Category::$category,)*
                    Opcode::Other(_) => Category::Unknown,
                }
            }
        }
    };
}

opcodes! {
    /// Numbers in, one number out. On floats, a profile counts it as one operation.
    Arithmetic {
        Add = "add", Cos = "cos", Div = "div", Ex2 = "ex2", Lg2 = "lg2", Mul = "mul", Mul24 = "mul24", Rcp = "rcp",
        Rem = "rem", Rsqrt = "rsqrt", Sad = "sad", Sin = "sin", Sqrt = "sqrt", Sub = "sub", Tanh = "tanh",
    }
    /// The same, as two operations.
    MultiplyAdd { Fma = "fma", Mad = "mad", Mad24 = "mad24" }
    /// The same, as none: the result is an operand, perhaps with another sign.
    SignOrExtreme { Abs = "abs", Copysign = "copysign", Max = "max", Min = "min", Neg = "neg" }
    DotProduct { Dp2a = "dp2a", Dp4a = "dp4a" }
    /// Arithmetic that reads the carry flag.
    Carry { Addc = "addc", Madc = "madc", Subc = "subc" }
    BitField {
        Bfe = "bfe", Bfi = "bfi", Bfind = "bfind", Bmsk = "bmsk", Brev = "brev", Clz = "clz", Fns = "fns",
        Popc = "popc", Prmt = "prmt", Szext = "szext",
    }
    Logic { And = "and", Cnot = "cnot", Lop3 = "lop3", Not = "not", Or = "or", Xor = "xor" }
    Shift { Shf = "shf", Shl = "shl", Shr = "shr" }
    Comparison { Set = "set", Setp = "setp", Testp = "testp" }
    Selection { Selp = "selp", Slct = "slct" }
    Move { Mov = "mov" }
    Conversion { Cvt = "cvt" }
    AddressConversion { Cvta = "cvta", Getctarank = "getctarank", Isspacep = "isspacep", Mapa = "mapa" }
    Video {
        Vabsdiff = "vabsdiff", Vadd = "vadd", Vmad = "vmad", Vmax = "vmax", Vmin = "vmin", Vset = "vset", Vshl = "vshl",
        Vshr = "vshr", Vsub = "vsub",
    }
    VideoOnHalves {
        Vabsdiff2 = "vabsdiff2", Vadd2 = "vadd2", Vavrg2 = "vavrg2", Vmax2 = "vmax2", Vmin2 = "vmin2", Vset2 = "vset2",
        Vsub2 = "vsub2",
    }
    VideoOnBytes {
        Vabsdiff4 = "vabsdiff4", Vadd4 = "vadd4", Vavrg4 = "vavrg4", Vmax4 = "vmax4", Vmin4 = "vmin4", Vset4 = "vset4",
        Vsub4 = "vsub4",
    }

    Load { Ld = "ld", Ldu = "ldu" }
    Store { St = "st" }
    Atomic { Atom = "atom", Red = "red" }
    /// Asynchronous copies, with the instructions that commit them and wait for them.
    Copy { Cp = "cp" }
    Mbarrier { Mbarrier = "mbarrier" }
    /// An access to the memory of several devices at once.
    Multimem { Multimem = "multimem" }
    TensorMap { Tensormap = "tensormap" }
    /// Leaves a range of memory undefined.
    Discard { Discard = "discard" }
    Texture { Tex = "tex", Tld4 = "tld4" }
    Surface { Suld = "suld", Sured = "sured", Sust = "sust" }
    ImageQuery { Istypep = "istypep", Suq = "suq", Txq = "txq" }
    Stack { Alloca = "alloca", Stackrestore = "stackrestore", Stacksave = "stacksave" }

    Branch { Bra = "bra", Brx = "brx" }
    Call { Call = "call" }
    Return { Ret = "ret" }
    Exit { Exit = "exit", Trap = "trap" }
    Breakpoint { Brkpt = "brkpt" }

    Barrier { Bar = "bar", Barrier = "barrier" }
    Fence { Fence = "fence", Membar = "membar" }
    /// The lanes of a warp meet and pass values.
    WarpExchange { Elect = "elect", Match = "match", Redux = "redux", Shfl = "shfl", Vote = "vote" }
    ActiveMask { Activemask = "activemask" }
    /// The lanes of a warp meet and work on fragments of matrices.
    Matrix { Mma = "mma", Movmatrix = "movmatrix", Wgmma = "wgmma", Wmma = "wmma" }
    MatrixLoad { Ldmatrix = "ldmatrix" }
    MatrixStore { Stmatrix = "stmatrix" }

    /// A running cluster asks to take over one that has not started.
    ClusterLaunch { Clusterlaunchcontrol = "clusterlaunchcontrol" }
    Sleep { Nanosleep = "nanosleep" }
    CachePolicy { Createpolicy = "createpolicy" }
    /// For caches, counters and schedulers. It has no result, and may name any address.
    Hint {
        Applypriority = "applypriority", Griddepcontrol = "griddepcontrol", Pmevent = "pmevent", Prefetch = "prefetch",
        Prefetchu = "prefetchu", Setmaxnreg = "setmaxnreg",
    }
}
