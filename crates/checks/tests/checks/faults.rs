//! The engine must choose a fault even with the checks off, so it cannot ask the problem. The two must agree.

use crate::harness::Run;
use findings::Fault;
use vgpu::Failure;

#[test]
fn the_engine_fails_as_the_reported_problem_says() {
    for (body, fault) in [
        ("mov.u64 %rd0, 0; st.global.u32 [%rd0], 1;", Fault::IllegalAddress),
        ("st.global.u32 [%data+-4], 1;", Fault::IllegalAddress),
        ("st.shared.u32 [tile+16384], 1;", Fault::IllegalAddress),
        ("st.global.u32 [%data+2], 1;", Fault::Misaligned),
        (
            ".local .b32 own; mov.u64 %rd0, own; cvta.local.u64 %rd0, %rd0; red.add.u32 [%rd0], 1;",
            Fault::WrongAddressSpace,
        ),
        ("alloca.u64 %rd0, 1000000; st.local.u32 [%rd0], 1;", Fault::StackOverflow),
        ("trap;", Fault::Trap),
    ] {
        let (outcome, _) = Run::new(1, 1).check(body);
        assert_eq!(outcome.failure, Some(Failure::Fault(fault)), "{body}");
        assert_eq!(outcome.defects[0].problem.fault(), Some(fault), "{body}");
    }
}
