words! {
    /// The first word of an instruction. The rest are suffixes: `cp.async.bulk` is `Cp` with `Async` and `Bulk`.
    Opcode {
        // Arithmetic
        Abs = "abs", Add = "add", Addc = "addc", Bfe = "bfe", Bfi = "bfi", Bfind = "bfind", Bmsk = "bmsk",
        Brev = "brev", Clz = "clz", Copysign = "copysign", Cos = "cos", Div = "div", Dp2a = "dp2a", Dp4a = "dp4a",
        Ex2 = "ex2", Fma = "fma", Fns = "fns", Lg2 = "lg2", Mad = "mad", Mad24 = "mad24", Madc = "madc", Max = "max",
        Min = "min", Mul = "mul", Mul24 = "mul24", Neg = "neg", Popc = "popc", Rcp = "rcp", Rem = "rem",
        Rsqrt = "rsqrt", Sad = "sad", Sin = "sin", Sqrt = "sqrt", Sub = "sub", Subc = "subc", Szext = "szext",
        Tanh = "tanh", Testp = "testp",
        // Comparison and logic
        And = "and", Cnot = "cnot", Lop3 = "lop3", Not = "not", Or = "or", Selp = "selp", Set = "set", Setp = "setp",
        Shf = "shf", Shl = "shl", Shr = "shr", Slct = "slct", Xor = "xor",
        // Data movement
        Applypriority = "applypriority", Cp = "cp", Createpolicy = "createpolicy", Cvt = "cvt", Cvta = "cvta",
        Discard = "discard", Getctarank = "getctarank", Isspacep = "isspacep", Ld = "ld", Ldu = "ldu", Mapa = "mapa",
        Mov = "mov", Multimem = "multimem", Prefetch = "prefetch", Prefetchu = "prefetchu", Prmt = "prmt", St = "st",
        Tensormap = "tensormap",
        // Textures and surfaces
        Istypep = "istypep", Suld = "suld", Suq = "suq", Sured = "sured", Sust = "sust", Tex = "tex", Tld4 = "tld4",
        Txq = "txq",
        // Control flow and the stack
        Alloca = "alloca", Bra = "bra", Brx = "brx", Call = "call", Exit = "exit", Ret = "ret",
        Stackrestore = "stackrestore", Stacksave = "stacksave",
        // Synchronisation
        Activemask = "activemask", Atom = "atom", Bar = "bar", Barrier = "barrier", Elect = "elect", Fence = "fence",
        Griddepcontrol = "griddepcontrol", Match = "match", Mbarrier = "mbarrier", Membar = "membar", Red = "red",
        Redux = "redux", Shfl = "shfl", Vote = "vote",
        // Matrices
        Ldmatrix = "ldmatrix", Mma = "mma", Movmatrix = "movmatrix", Stmatrix = "stmatrix", Wgmma = "wgmma",
        Wmma = "wmma",
        // Video
        Vabsdiff = "vabsdiff", Vabsdiff2 = "vabsdiff2", Vabsdiff4 = "vabsdiff4", Vadd = "vadd", Vadd2 = "vadd2",
        Vadd4 = "vadd4", Vavrg2 = "vavrg2", Vavrg4 = "vavrg4", Vmad = "vmad", Vmax = "vmax", Vmax2 = "vmax2",
        Vmax4 = "vmax4", Vmin = "vmin", Vmin2 = "vmin2", Vmin4 = "vmin4", Vset = "vset", Vset2 = "vset2",
        Vset4 = "vset4", Vshl = "vshl", Vshr = "vshr", Vsub = "vsub", Vsub2 = "vsub2", Vsub4 = "vsub4",
        // Miscellaneous
        Brkpt = "brkpt", Nanosleep = "nanosleep", Pmevent = "pmevent", Setmaxnreg = "setmaxnreg", Trap = "trap",
    }
}
