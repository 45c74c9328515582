words! {
    /// A suffix that is neither a type nor a state space. `L2::128B` is `L2128B`, and `2d` is `Dim2`.
    Modifier {
        // Vectors
        V2 = "v2", V4 = "v4", V8 = "v8",
        // Rounding and arithmetic
        Rn = "rn", Rna = "rna", Rz = "rz", Rm = "rm", Rp = "rp", Rni = "rni", Rzi = "rzi", Rmi = "rmi", Rpi = "rpi",
        Ftz = "ftz", Sat = "sat", Satfinite = "satfinite", Relu = "relu", Approx = "approx", Full = "full", Hi = "hi",
        Lo = "lo", Wide = "wide", Cc = "cc", PropagateNan = "NaN", Xorsign = "xorsign", Abs = "abs", Oob = "oob",
        Shiftamt = "shiftamt", Clamp = "clamp", Wrap = "wrap", L = "l", R = "r", Pack = "pack", Po = "po",
        Shr7 = "shr7", Shr15 = "shr15",
        // Comparisons; `lo` and `hi` are above
        Eq = "eq", Ne = "ne", Lt = "lt", Le = "le", Gt = "gt", Ge = "ge", Ls = "ls", Hs = "hs", Equ = "equ",
        Neu = "neu", Ltu = "ltu", Leu = "leu", Gtu = "gtu", Geu = "geu", Num = "num",
        Nan = "nan",
        // Classes of `testp`
        Finite = "finite", Infinite = "infinite", Number = "number", Notanumber = "notanumber", Normal = "normal",
        Subnormal = "subnormal",
        // Operations
        And = "and", Or = "or", Xor = "xor", Add = "add", Inc = "inc", Dec = "dec", Min = "min", Max = "max",
        Cas = "cas", Exch = "exch", Popc = "popc", Noftz = "noftz",
        // Modes of `prmt`
        F4e = "f4e", B4e = "b4e", Rc8 = "rc8", Ecl = "ecl", Ecr = "ecr", Rc16 = "rc16",
        // Memory order and scope
        Weak = "weak", Volatile = "volatile", Relaxed = "relaxed", Acquire = "acquire", Release = "release",
        AcqRel = "acq_rel", Sc = "sc", Mmio = "mmio", Cta = "cta", Cluster = "cluster", Gpu = "gpu", Sys = "sys",
        Gl = "gl", Proxy = "proxy", Alias = "alias", AsyncGeneric = "async::generic", Generic = "generic",
        Tensormap = "tensormap", TensormapGeneric = "tensormap::generic", MbarrierInit = "mbarrier_init",
        SyncRestrictSharedCta = "sync_restrict::shared::cta",
        SyncRestrictSharedCluster = "sync_restrict::shared::cluster",
        // Caching
        Ca = "ca", Cg = "cg", Cs = "cs", Lu = "lu", Cv = "cv", Wb = "wb", Wt = "wt", Nc = "nc", L1 = "L1", L2 = "L2",
        L1EvictNormal = "L1::evict_normal", L1EvictUnchanged = "L1::evict_unchanged", L1EvictFirst = "L1::evict_first",
        L1EvictLast = "L1::evict_last", L1NoAllocate = "L1::no_allocate", L2EvictNormal = "L2::evict_normal",
        L2EvictUnchanged = "L2::evict_unchanged", L2EvictFirst = "L2::evict_first", L2EvictLast = "L2::evict_last",
        L2CacheHint = "L2::cache_hint", L264B = "L2::64B", L2128B = "L2::128B", L2256B = "L2::256B",
        Fractional = "fractional", Range = "range", Cvt = "cvt",
        // Control flow, barriers and warps
        Uni = "uni", Idx = "idx", To = "to", Sync = "sync", Aligned = "aligned", Arrive = "arrive", Red = "red",
        Wait = "wait", Warp = "warp", All = "all", Any = "any", Ballot = "ballot", Up = "up", Down = "down",
        Bfly = "bfly", LaunchDependents = "launch_dependents", Mask = "mask",
        // Asynchronous copies and mbarriers
        Async = "async", Bulk = "bulk", Tensor = "tensor", Reduce = "reduce", Prefetch = "prefetch",
        CommitGroup = "commit_group", WaitGroup = "wait_group", WaitAll = "wait_all", BulkGroup = "bulk_group",
        Read = "read", Mbarrier = "mbarrier", MbarrierCompleteTxBytes = "mbarrier::complete_tx::bytes",
        MulticastCluster = "multicast::cluster", MulticastClusterAll = "multicast::cluster::all",
        Noinc = "noinc", Init = "init", Inval = "inval",
        ExpectTx = "expect_tx", CompleteTx = "complete_tx", ArriveDrop = "arrive_drop", NoComplete = "noComplete",
        TestWait = "test_wait", TryWait = "try_wait", Parity = "parity", PendingCount = "pending_count", Tile = "tile",
        Im2col = "im2col", LdReduce = "ld_reduce", St = "st", Replace = "replace", IgnoreOob = "ignore_oob",
        CpMask = "cp_mask",
        // Tensor maps
        Im2colNoOffs = "im2col_no_offs", CpFenceproxy = "cp_fenceproxy", B1024 = "b1024", Rank = "rank",
        GlobalAddress = "global_address", GlobalDim = "global_dim", GlobalStride = "global_stride", BoxDim = "box_dim",
        ElementStride = "element_stride", Elemtype = "elemtype", InterleaveLayout = "interleave_layout",
        SwizzleMode = "swizzle_mode", FillMode = "fill_mode",
        // Taking over a cluster's launch
        TryCancel = "try_cancel", QueryCancel = "query_cancel", IsCanceled = "is_canceled",
        GetFirstCtaid = "get_first_ctaid", GetFirstCtaidX = "get_first_ctaid::x", GetFirstCtaidY = "get_first_ctaid::y",
        GetFirstCtaidZ = "get_first_ctaid::z",
        // Textures and surfaces
        Dim1 = "1d", Dim2 = "2d", Dim3 = "3d", Dim4 = "4d", Dim5 = "5d", A1d = "a1d", A2d = "a2d", Cube = "cube",
        Acube = "acube", Dim2Ms = "2dms", A2dms = "a2dms", Base = "base", Level = "level", Grad = "grad", A = "a",
        B = "b", C = "c", D = "d", G = "g", P = "p", Trap = "trap", Zero = "zero", Width = "width", Height = "height",
        Depth = "depth", ChannelDataType = "channel_data_type", ChannelOrder = "channel_order",
        NormalizedCoords = "normalized_coords", ArraySize = "array_size", NumMipmapLevels = "num_mipmap_levels",
        NumSamples = "num_samples",
        // Matrices
        Load = "load", Store = "store", Mma = "mma", MmaAsync = "mma_async", Fence = "fence", Row = "row", Col = "col",
        Trans = "trans", Sp = "sp", SpOrderedMetadata = "sp::ordered_metadata", X1 = "x1", X2 = "x2", X4 = "x4",
        M8n8 = "m8n8", M8n8k4 = "m8n8k4", M8n8k16 = "m8n8k16", M8n8k32 = "m8n8k32", M8n8k128 = "m8n8k128",
        M8n32k16 = "m8n32k16", M16n8k4 = "m16n8k4", M16n8k8 = "m16n8k8", M16n8k16 = "m16n8k16", M16n8k32 = "m16n8k32",
        M16n8k64 = "m16n8k64", M16n8k128 = "m16n8k128", M16n8k256 = "m16n8k256", M16n16k8 = "m16n16k8",
        M16n16k16 = "m16n16k16", M32n8k16 = "m32n8k16", M8n16 = "m8n16", M16n8 = "m16n8", M16n16 = "m16n16",
        B8x16 = "b8x16", B6x16P32 = "b6x16_p32", B4x16P64 = "b4x16_p64", KindF8f6f4 = "kind::f8f6f4",
        KindMxf8f6f4 = "kind::mxf8f6f4", KindMxf4 = "kind::mxf4", KindMxf4nvf4 = "kind::mxf4nvf4",
        BlockScale = "block_scale", ScaleVec1X = "scale_vec::1X", ScaleVec2X = "scale_vec::2X",
        ScaleVec4X = "scale_vec::4X",
    }
}
