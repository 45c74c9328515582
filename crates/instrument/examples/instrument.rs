//! Writes the instrumented kernel of every kernel in a PTX file, a fatbin or a cubin to a folder, as `0.ptx`, `1.ptx`
//! and so on.
//! Usage: `cargo run --example instrument FILE FOLDER [hang] [init] [race] [sync] [numeric] [indices]
//! [record-all] [counts] [keep-going] [untrusted] [block=X,Y,Z] [shared=BYTES]`
//! With `block`, the checks that a proof for that shape makes needless are left out.

use warpgrind_instrument::proof::{Premises, prove};
use warpgrind_instrument::{Options, instrument};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [file, folder, flags @ ..] = &*arguments else { return Err("expected a file and a folder".into()) };
    let has = |flag| flags.iter().any(|it| it == flag);
    let value_of = |key| flags.iter().find_map(|it| it.strip_prefix(key));
    let (hang, keep_going, untrusted_arguments) =
        (has("hang"), has("keep-going"), if has("untrusted") { u64::MAX } else { 0 });
    let [init, race, sync, record_all_global] = ["init", "race", "sync", "record-all"].map(has);
    let [numeric, indices] = ["numeric", "indices"].map(has);
    let memory = Options { memory: true, hang, keep_going, untrusted_arguments, ..Options::default() };
    let options = Options { counts: has("counts"), init, race, sync, numeric, indices, record_all_global, ..memory };
    let module = ptx::parse(&ptx::find_ptx(&std::fs::read(file)?, 90)?.ok_or("the file holds no PTX")?)?;
    for (number, kernel) in module.functions.iter().filter(|function| function.is_kernel).enumerate() {
        let mut options = options.clone();
        if let Some(block) = value_of("block=") {
            let block = block.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?;
            let block = block.try_into().map_err(|_| "a block has three extents")?;
            let dynamic_shared = value_of("shared=").map_or(Ok(0), str::parse)?;
            let premises =
                Premises { block, dynamic_shared, checks_bounds: true, checks_barriers: sync, arguments: None };
            let analysis = prove(&module, &kernel.name, &premises).unwrap_or_default();
            println!("{number}: {:?}\n  recorded: {:?}", analysis.proof, analysis.obstacles);
            options.proof = analysis.proof;
        }
        match instrument(&module, &kernel.name, &options) {
            Ok(instrumented) => std::fs::write(format!("{folder}/{number}.ptx"), instrumented.ptx)?,
            Err(refusal) => eprintln!("{}: {refusal}", kernel.name),
        }
    }
    Ok(())
}
