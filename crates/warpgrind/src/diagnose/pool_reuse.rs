//! A tensor's memory that its pool has handed to the next tensor too early.

use super::Draft;
use super::scene::CallScene;
use super::stream_race::{action, actor, launches, side};
use findings::{Kind, PoolReuse, Role};

pub fn describe(at: &CallScene, reuse: &PoolReuse) -> Draft {
    let PoolReuse { freed, last_use, successor, first_write, is_late_use } = reuse;
    let [old, new] = [(freed, last_use), (successor, first_write)]
        .map(|(object, access)| at.scene.memory_in(object, [&access.stack].into_iter()));
    if *is_late_use {
        let message =
            format!("{} {} {} after its pool has taken it back", actor(last_use), action(last_use), old.phrase);
        Draft::new(Kind::UseAfterFree, message, side(at, Role::Access, last_use, &old, "it"))
            .places([side(at, Role::OtherAccess, first_write, &new, "the same memory, for its next owner")])
            .places(launches(at, [last_use, first_write]))
            .places(at.scene.history(Some(freed), &old))
            .note("the pool hands memory out again at once, and waits for no stream but the tensor's own".to_owned())
            .help("call `record_stream` on the tensor with the stream that uses it".to_owned())
            .about(Some(freed), &old.phrase)
    } else {
        let message =
            format!("{} writes {} while {} may still use its memory", actor(first_write), new.phrase, actor(last_use));
        Draft::new(Kind::StreamRace, message, side(at, Role::Access, first_write, &new, "it"))
            .places([side(at, Role::OtherAccess, last_use, &old, "the same memory, for its last owner")])
            .places(launches(at, [first_write, last_use]))
            .places(at.scene.history(Some(successor), &new))
            .note("even a new tensor's memory may still be in use on the stream that it was made on".to_owned())
            .help("make the writing stream wait for that one with `wait_stream`".to_owned())
            .about(Some(successor), &new.phrase)
    }
}
