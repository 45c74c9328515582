//! Measures the first x86-64 instructions of a function, so that they can run elsewhere while a jump stands there.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

/// The length of the fewest whole instructions that cover `bytes`. `None` if one of them does not mean the same at any
/// address.
pub fn movable_length(code: &[u8], bytes: usize) -> Option<usize> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    while decoder.position() < bytes {
        let instruction = decoder.decode();
        if instruction.flow_control() != FlowControl::Next || instruction.is_ip_rel_memory_operand() {
            return None;
        }
    }
    Some(decoder.position())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The encodings are GNU as's.
    #[test]
    fn plain_instructions_are_measured() {
        let instructions: [&[u8]; 8] = [
            &[0xf3, 0x0f, 0x1e, 0xfa],                         // endbr64
            &[0x41, 0x57],                                     // push r15
            &[0x48, 0x89, 0xe5],                               // mov rbp, rsp
            &[0x48, 0x81, 0xec, 0xd8, 0, 0, 0],                // sub rsp, 0xd8
            &[0x48, 0x8d, 0x7c, 0x24, 0x08],                   // lea rdi, [rsp + 8]
            &[0xc7, 0x85, 0x34, 0xff, 0xff, 0xff, 0, 0, 0, 0], // mov dword [rbp - 0xcc], 0
            &[0x64, 0x48, 0x8b, 0x04, 0x25, 0x28, 0, 0, 0],    // mov rax, fs:0x28
            &[0x49, 0xbb, 1, 2, 3, 4, 5, 6, 7, 8],             // movabs r11, ...
        ];
        for instruction in instructions {
            assert_eq!(
                movable_length(&[instruction, &[0x55]].concat(), 1),
                Some(instruction.len()),
                "{instruction:x?}"
            );
        }
    }

    #[test]
    fn what_depends_on_its_address_is_refused() {
        let (relative_load, call, branch) = ([0x48, 0x8b, 0x05, 0, 0, 0, 0], [0xe8, 0, 0, 0, 0], [0x74, 0x10]);
        for instruction in [&relative_load[..], &call, &branch] {
            assert_eq!(movable_length(&[&[0x55], instruction, &[0x55; 8]].concat(), 4), None);
        }
    }
}
