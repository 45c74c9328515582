//! NVML on the virtual GPU, and `CUDA_VISIBLE_DEVICES`.

use crate::harness::*;

const SCRIPT: [&str; 4] = ["--model=a100", "--gpu-count=3", "python3", "nvml_devices.py"];

#[test]
fn misuse_gets_the_statuses_of_hardware() {
    let run = check(&fixture("python"), &["python3", "nvml_codes.py"]);
    assert_eq!(run.stdout, std::fs::read_to_string(fixture("python/nvml_codes.txt")).unwrap(), "{}", run.stderr);
}

#[test]
fn nvml_and_cuda_agree_on_the_devices_that_the_program_chooses() {
    if ["pynvml", "pytest", "cuda.bindings"].into_iter().any(|name| python_package(name).is_none()) {
        return;
    }
    for arguments in [&["unchanged", "0", "1", "2"][..], &["2,0,7,1", "2", "0"], &["uuid", "1"], &[""]] {
        check(&fixture("python"), &[&SCRIPT, arguments].concat()).assert_clean();
    }
}

#[test]
fn hiding_the_real_gpus_from_warpgrind_leaves_pytorch_the_virtual_ones() {
    if python_package("torch").is_none() {
        return;
    }
    let script = "import torch; print(torch.cuda._device_count_nvml(), torch._C._cuda_getDeviceCount())";
    let done = finish(warpgrind().env("CUDA_VISIBLE_DEVICES", "").args(["--gpu-count=2", "python3", "-c", script]));
    assert_eq!((done.code, &*done.stdout), (0, "2 2\n"), "{}", done.stderr);
}
