//! Prints the PTX of a text, a fatbin or a cubin as the parser understood it, and times the steps.
//! Several files are linked. Usage: `cargo run --release --example reprint FILE...`

use std::time::Instant;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut modules = Vec::new();
    for path in std::env::args().skip(1) {
        let text = warpgrind_ptx::find_ptx(&std::fs::read(&path)?, 90)?.ok_or("the file holds no PTX")?;
        let start = Instant::now();
        modules.push(warpgrind_ptx::parse(&text).map_err(|error| format!("{path}: {error}"))?);
        eprintln!("{path}: {} bytes parsed in {:?}", text.len(), start.elapsed());
    }
    print!("{}", warpgrind_ptx::link(modules)?);
    Ok(())
}
