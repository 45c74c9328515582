//! The Xid numbers that NVIDIA's kernel module logs.

use super::answer::Answer;
use super::codes::RUN_IT;

#[derive(Clone, Copy, PartialEq)]
enum Culprit {
    Program,
    /// It reports the clean-up after another Xid.
    Aftermath,
    Driver,
    Hardware,
}

const XIDS: [(&[u32], Culprit, &str); 13] = [
    (
        &[8, 109],
        Culprit::Program,
        "a kernel held the GPU for too long: it hangs, or it outlasted the display's watchdog",
    ),
    (&[13], Culprit::Program, "a kernel raised an exception"),
    (&[31], Culprit::Program, "a kernel or a copy used a global address that is not mapped"),
    (&[43], Culprit::Aftermath, "the driver stopped a program's work after a fault in it; the GPU is healthy"),
    (&[45], Culprit::Aftermath, "the driver cleaned up after an earlier error, or after the program was killed"),
    (&[32], Culprit::Hardware, "commands reached the GPU corrupted, which points at the PCIe link"),
    (&[48, 94, 95, 140], Culprit::Hardware, "the GPU's memory had an error that ECC could not correct"),
    (&[63, 64, 92], Culprit::Hardware, "the GPU's memory is wearing out, and rows of it are being retired"),
    (&[74], Culprit::Hardware, "an NVLink connection failed"),
    (
        &[79],
        Culprit::Hardware,
        "the GPU fell off the bus; check the power supply, the cables, the slot and the cooling",
    ),
    (&[38, 61, 62], Culprit::Driver, "the GPU's firmware stopped"),
    (&[119, 120], Culprit::Driver, "the GPU's system processor (GSP) did not answer"),
    (&[154], Culprit::Aftermath, "the driver says which recovery an earlier error needs"),
];

/// What the rest of an Xid 13 line says, and what that means.
pub const EXCEPTIONS: [(&str, &str); 6] = [
    ("Out Of Range Address", "most likely an access outside shared or local memory; a bad global address gives Xid 31"),
    ("Misaligned Address", "an address that is not a multiple of the access's size"),
    ("Illegal Instruction", "often a wrong warp mask, a misused barrier or a wild function pointer"),
    ("Stack Error", "a call stack that overflowed"),
    ("Invalid Address Space", "an instruction on the wrong kind of memory, such as an atomic on a local variable"),
    ("Out Of Range Register", "code that does not match its launch, or a jump into something that is no function"),
];

fn lookup(number: u32) -> Option<(Culprit, &'static str)> {
    XIDS.iter().find(|(numbers, ..)| numbers.contains(&number)).map(|&(_, culprit, meaning)| (culprit, meaning))
}

pub fn is_aftermath(number: u32) -> bool {
    lookup(number).is_some_and(|(culprit, _)| culprit == Culprit::Aftermath)
}

pub fn meaning(number: u32) -> Option<&'static str> {
    lookup(number).map(|(_, meaning)| meaning)
}

/// `program` is the process's name, if the log gives it.
pub fn answer(number: u32, program: Option<&str>) -> Answer {
    let Some((culprit, meaning)) = lookup(number) else {
        let mut answer = Answer::new(format!("Xid {number}: warpgrind does not know this number"));
        answer.say("NVIDIA's \"Xid Errors\" document lists them all.");
        return answer;
    };
    let mut answer = Answer::new(format!("Xid {number}: {meaning}"));
    match culprit {
        Culprit::Program | Culprit::Aftermath => {
            answer.say(if culprit == Culprit::Program {
                "This is nearly always the program's fault. Suspect the hardware only if many different programs cause it."
            } else {
                "It is a consequence: look for an Xid just before it, or for the program's own error."
            });
            let command = program
                .map_or(RUN_IT.into(), |name| format!("warpgrind {}", crate::text::shell_line(&[format!("./{name}")])));
            answer.suggest(command, "names the line; build with -g -lineinfo");
        }
        Culprit::Driver => {
            answer.say("This is the driver or the firmware, not the program. Reboot, and update the driver.");
        }
        Culprit::Hardware => {
            answer.say("This is hardware or power, not the program.");
            answer.suggest("nvidia-smi -q -d POWER,TEMPERATURE,ECC", "shows the GPU's health, after a reboot");
        }
    }
    answer
}
