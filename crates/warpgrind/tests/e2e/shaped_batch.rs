//! One declaration of `cuMemcpy3DBatchAsync` gives both back ends its bytes and its stream.

use crate::harness::*;

#[test]
fn a_batch_of_boxes_is_copied_and_checked_on_both_back_ends() {
    let program = build_plain("programs/shaped_batch.cpp", &["-cudart=none", &driver_flag()]);
    program.check(&[], &["through-array"]).assert_clean();
    for check in [Program::check, Program::check_on_gpu] {
        check(&program, &[], &["box"]).assert_clean();
        assert_eq!(check(&program, &[], &["too-deep"]).kinds(), ["out-of-bounds"]);
        assert_eq!(check(&program, &[], &["no-wait"]).kinds(), ["stream-race"]);
    }
}
