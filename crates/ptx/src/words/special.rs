words! {
    /// A special register, spelled without its percent sign.
    Special {
        // Position
        TidX = "tid.x", TidY = "tid.y", TidZ = "tid.z", NtidX = "ntid.x", NtidY = "ntid.y", NtidZ = "ntid.z",
        CtaidX = "ctaid.x", CtaidY = "ctaid.y", CtaidZ = "ctaid.z", NctaidX = "nctaid.x", NctaidY = "nctaid.y",
        NctaidZ = "nctaid.z", Laneid = "laneid", Warpid = "warpid", Nwarpid = "nwarpid", Smid = "smid", Nsmid = "nsmid",
        Gridid = "gridid", LanemaskEq = "lanemask_eq", LanemaskLe = "lanemask_le", LanemaskLt = "lanemask_lt",
        LanemaskGe = "lanemask_ge", LanemaskGt = "lanemask_gt",
        // Clusters
        ClusteridX = "clusterid.x", ClusteridY = "clusterid.y", ClusteridZ = "clusterid.z",
        NclusteridX = "nclusterid.x", NclusteridY = "nclusterid.y", NclusteridZ = "nclusterid.z",
        ClusterCtaidX = "cluster_ctaid.x", ClusterCtaidY = "cluster_ctaid.y", ClusterCtaidZ = "cluster_ctaid.z",
        ClusterNctaidX = "cluster_nctaid.x", ClusterNctaidY = "cluster_nctaid.y", ClusterNctaidZ = "cluster_nctaid.z",
        ClusterCtarank = "cluster_ctarank", ClusterNctarank = "cluster_nctarank",
        IsExplicitCluster = "is_explicit_cluster",
        // Time
        Clock = "clock", ClockHi = "clock_hi", Clock64 = "clock64", Globaltimer = "globaltimer",
        GlobaltimerLo = "globaltimer_lo", GlobaltimerHi = "globaltimer_hi",
        // Shared memory
        TotalSmemSize = "total_smem_size", AggrSmemSize = "aggr_smem_size", DynamicSmemSize = "dynamic_smem_size",
        ReservedSmemOffsetBegin = "reserved_smem_offset_begin", ReservedSmemOffsetEnd = "reserved_smem_offset_end",
        ReservedSmemOffsetCap = "reserved_smem_offset_cap", ReservedSmemOffset0 = "reserved_smem_offset_0",
        ReservedSmemOffset1 = "reserved_smem_offset_1",
        // Set by the driver
        CurrentGraphExec = "current_graph_exec", Envreg0 = "envreg0", Envreg1 = "envreg1", Envreg2 = "envreg2",
        Envreg3 = "envreg3", Envreg4 = "envreg4", Envreg5 = "envreg5", Envreg6 = "envreg6", Envreg7 = "envreg7",
        Envreg8 = "envreg8", Envreg9 = "envreg9", Envreg10 = "envreg10", Envreg11 = "envreg11", Envreg12 = "envreg12",
        Envreg13 = "envreg13", Envreg14 = "envreg14", Envreg15 = "envreg15", Envreg16 = "envreg16",
        Envreg17 = "envreg17", Envreg18 = "envreg18", Envreg19 = "envreg19", Envreg20 = "envreg20",
        Envreg21 = "envreg21", Envreg22 = "envreg22", Envreg23 = "envreg23", Envreg24 = "envreg24",
        Envreg25 = "envreg25", Envreg26 = "envreg26", Envreg27 = "envreg27", Envreg28 = "envreg28",
        Envreg29 = "envreg29", Envreg30 = "envreg30", Envreg31 = "envreg31",
        // Performance counters
        Pm0 = "pm0", Pm1 = "pm1", Pm2 = "pm2", Pm3 = "pm3", Pm4 = "pm4", Pm5 = "pm5", Pm6 = "pm6", Pm7 = "pm7",
    }
}

impl Special {
    pub fn is_clock(self) -> bool {
        use Special::*;
        matches!(self, Clock | Clock64 | ClockHi | Globaltimer | GlobaltimerLo | GlobaltimerHi)
    }
}
