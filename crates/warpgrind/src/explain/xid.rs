//! The Xid numbers that NVIDIA's kernel module logs.

use super::advice::Reader;
use super::answer::Answer;

fn rows() -> impl Iterator<Item = [&'static str; 3]> {
    include_str!("xids.tsv").lines().filter_map(|line| line.split('\t').collect::<Vec<_>>().try_into().ok())
}

/// The culprit and the meaning.
fn lookup(number: u32) -> Option<(&'static str, &'static str)> {
    let holds = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().ok().zip(last.parse().ok()).is_some_and(|(first, last)| (first..=last).contains(&number))
    };
    let [_, culprit, meaning] =
        rows().find(|[numbers, culprit, _]| *culprit != "detail" && numbers.split(' ').any(holds))?;
    Some((culprit, meaning))
}

/// The words in the rest of an Xid's line that tell more, and what they mean.
pub fn detail(rest: &str) -> Option<(&'static str, &'static str)> {
    let [words, _, meaning] = rows().find(|[words, culprit, _]| *culprit == "detail" && rest.contains(words))?;
    Some((words, meaning))
}

pub fn is_aftermath(number: u32) -> bool {
    lookup(number).is_some_and(|(culprit, _)| culprit == "aftermath")
}

pub fn is_the_programs(number: u32) -> bool {
    lookup(number).is_some_and(|(culprit, _)| culprit == "program")
}

/// Whether it ends correct programs too.
pub fn is_the_machines(number: u32) -> bool {
    lookup(number).is_some_and(|(culprit, _)| ["hardware", "driver"].contains(&culprit))
}

pub fn is_known(number: u32) -> bool {
    lookup(number).is_some()
}

pub fn title(number: u32) -> String {
    format!("Xid {number}: {}", lookup(number).map_or("warpgrind does not know this number", |(_, meaning)| meaning))
}

/// `program` is the process's name, if the log gives it.
pub fn answer(number: u32, program: Option<&str>, reader: Reader) -> Answer {
    let mut answer = Answer::new(title(number));
    let Some((culprit, _)) = lookup(number) else {
        answer.say("NVIDIA's \"Xid Errors\" document lists them all.");
        return answer;
    };
    match culprit {
        "program" => {
            answer.say("This is nearly always the program's fault. Suspect the hardware only if many different programs cause it.");
            match program.filter(|_| reader.builds_the_program()) {
                Some(name) => answer.suggest(
                    format!("warpgrind {}", crate::text::shell_line(&[format!("./{name}")])),
                    "names the line; build with -g -lineinfo. If it is not yours to build, update it and the driver",
                ),
                None => reader.check(&mut answer),
            }
        }
        "aftermath" => {
            answer.say("It is a consequence: look for an Xid just before it, or for the program's own error.");
            reader.check(&mut answer);
        }
        "driver" => {
            answer.say("This is the driver or the firmware, not the program. Reboot, and update the driver.");
            answer.suggest("sudo nvidia-bug-report.sh", "collects what NVIDIA needs, if it comes back");
        }
        "hardware" => {
            answer.say("This is hardware or power, not the program.");
            answer.suggest("nvidia-smi -q -d POWER,TEMPERATURE,ECC", "shows the GPU's health, after a reboot");
        }
        "either" => answer.say("If one program or one input causes it, suspect that. If many do, try another driver, and then another GPU."),
        _ => answer.say("This is a notice, and no fault of the program."),
    }
    answer
}

#[test]
fn the_catalogue_has_no_gaps() {
    assert_eq!((1..=172).filter(|&number| lookup(number).is_none()).collect::<Vec<_>>(), [0u32; 0]);
    let culprits = ["program", "aftermath", "driver", "hardware", "either", "notice", "detail"];
    assert!(rows().skip(1).all(|[_, culprit, _]| culprits.contains(&culprit)));
}
