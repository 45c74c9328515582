//! Text that went through the parser and the printer assembles to the same machine code and data.

use crate::tools::*;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use std::collections::BTreeMap;
use warpgrind_ptx::parse;

fn code(cubin: &[u8]) -> BTreeMap<&[u8], &[u8]> {
    let sections = FileHeader64::<LE>::parse(cubin).unwrap().sections(LE, cubin).unwrap();
    let named = sections.iter().map(|section| (sections.section_name(LE, section).unwrap(), section));
    let wanted = named.filter(|(name, _)| name.starts_with(b".text") || *name == b".nv.constant3");
    wanted.map(|(name, section)| (name, section.data(LE, cubin).unwrap())).collect()
}

fn assert_same_code(text: &str) {
    let printed = parse(text).unwrap().to_string();
    let (original, again) = (assemble(text, &[]).0, assemble(&printed, &[]).0);
    assert!(!code(&original).is_empty());
    assert!(code(&original) == code(&again), "{printed}");
}

#[test]
fn nvcc_output() {
    assert_same_code(&FEATURES);
}

#[test]
fn other_dialects() {
    assert_same_code(DIALECTS);
}

#[test]
fn inlined_frames_are_read_and_survive_printing() {
    let module = parse(&FEATURES).unwrap();
    assert_eq!(frames_of_inlined_load(&module), marked_frames());
    assert_eq!(frames_of_inlined_load(&parse(&module.to_string()).unwrap()), marked_frames());
}

#[test]
fn a_debug_build_keeps_its_dwarf_and_assembles() {
    let module = parse(&compile("-G")).unwrap();
    assert!(module.target.debug);
    let info = module.debug_units[0].sections.iter().find(|section| section.name == ".debug_info").unwrap();
    // A compilation unit starts with the length of its rest.
    assert_eq!(u32::from_le_bytes(*info.bytes.first_chunk().unwrap()) as usize, info.bytes.len() - 4);
    assert!(info.references.iter().any(|reference| reference.name == "table" && reference.size == 8));
    assert!(assemble(&module.to_string(), &[]).1.contains("'mixed'"));
}
