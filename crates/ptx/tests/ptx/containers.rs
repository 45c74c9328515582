use crate::tools::*;
use warpgrind_ptx::{Cubin, EntryKind, Fatbin, find_ptx, image_size, kernel_resources, parse};

#[test]
fn every_compression_gives_the_same_contents() {
    let instructions = |text: &str| function(&parse(text).unwrap(), "mixed").instructions().count();
    let images = [PLAIN, LZ4, ZSTD].map(fatbin);
    assert!(images[0].len() > images[1].len() && images[1].len() > images[2].len());
    for image in &images {
        let fatbin = Fatbin::parse(image).unwrap();
        let listed: Vec<_> = fatbin.entries().iter().map(|entry| (entry.kind, entry.sm)).collect();
        assert_eq!(listed, [(EntryKind::Cubin, 90), (EntryKind::Ptx, 90)]);
        assert!(fatbin.best_cubin(90).unwrap().contents().unwrap().starts_with(&FEATURES_CUBIN));
        assert!(fatbin.best_cubin(86).is_none() && fatbin.best_cubin(100).is_none());
        assert_eq!(instructions(&find_ptx(image, 75).unwrap().unwrap()), instructions(&FEATURES));
    }
}

#[test]
fn sizes_follow_from_the_headers() {
    for image in [&fatbin(PLAIN), &*FEATURES_CUBIN] {
        assert_eq!(image_size(|offset, length| &image[offset..][..length]), Ok(image.len()));
    }
}

#[test]
fn resources_are_those_that_ptxas_reports() {
    let (cubin, account) = assemble(&FEATURES, &[]);
    let kernels = kernel_resources(&cubin, 90).unwrap();
    assert_eq!(kernels.len(), 2);
    for kernel in kernels {
        let part =
            account.split("Compiling entry").find(|part| part.starts_with(&format!(" function '{}'", kernel.name)));
        let part = part.unwrap();
        assert!(part.contains(&format!("Used {} registers", kernel.registers)), "{kernel:?} {part}");
        assert!(part.contains(&format!(" {} bytes stack frame", kernel.frame_bytes)), "{kernel:?} {part}");
        assert_eq!(kernel.shared_bytes, if kernel.name == "inlined" { 400 } else { 0 });
    }
}

#[test]
fn a_cubin_with_line_information_gives_its_ptx_and_source_lines() {
    let text = Cubin::parse(&FEATURES_CUBIN).unwrap().embedded_ptx().unwrap().unwrap();
    let (recovered, original) = (parse(&text).unwrap(), parse(&FEATURES).unwrap());
    assert_eq!(frames_of_inlined_load(&recovered), marked_frames());
    assert_eq!(recovered.variables, original.variables);
    let lines = |module| function(module, "mixed").instructions().map(|it| it.ptx_line).collect::<Vec<_>>();
    assert_eq!(lines(&recovered), lines(&original));
}

#[test]
fn a_plain_cubin_has_no_ptx() {
    assert_eq!(find_ptx(&assemble(DIALECTS, &[]).0, 90), Ok(None));
}
