//! `warpgrind doctor`: what this machine and a program allow, and how to mend each lack.

mod driver;
mod program;
mod refusals;
mod stripped;

use crate::machine;
use crate::verdict::Exit;
use anyhow::{Context, Result};
use driver::Driver;
use program::Program;
use std::io::{self, Write};
use std::path::Path;
use toolchain::Toolchain;

/// A list of facts under headings. A lack is followed by what mends it.
#[derive(Default)]
struct Sheet(String);

impl Sheet {
    fn heading(&mut self, text: &str) {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        self.0 += &format!("{gap}{text}\n");
    }

    fn fact(&mut self, name: &str, value: impl AsRef<str>) {
        self.0 += &format!("  {name:<14}{}\n", value.as_ref());
    }

    fn remedy(&mut self, advice: impl AsRef<str>) {
        self.fact("", format!("help: {}", advice.as_ref()));
    }
}

pub fn doctor(program: Option<&Path>, may_fetch: bool) -> Result<Exit> {
    let read = |path: &Path| {
        let found = if path.exists() { path.to_owned() } else { which::which(path).unwrap_or(path.to_owned()) };
        Program::examine(found, may_fetch).with_context(|| format!("cannot examine {}", path.display()))
    };
    let examined = program.map(read).transpose()?;
    let driver = Driver::query();
    let mut sheet = Sheet::default();
    sheet.heading("This machine");
    driver::describe(&driver, &mut sheet);
    let driver = driver.ok();
    describe_toolkit(driver.as_ref(), &mut sheet);
    sheet.fact(
        "back end",
        match machine::why_no_gpu() {
            Some(reason) => format!("the virtual GPU, since {reason}"),
            None => "the GPU; --backend cpu takes the virtual GPU".into(),
        },
    );
    if let Some((path, program)) = program.zip(examined) {
        sheet.heading(&path.display().to_string());
        program::describe(&program, driver.as_ref(), &mut sheet);
    }
    io::stdout().write_all(crate::text::visible(&sheet.0).as_bytes())?;
    Ok(Exit::Code(0))
}

fn describe_toolkit(driver: Option<&Driver>, sheet: &mut Sheet) {
    let Some(toolchain) = Toolchain::find() else {
        sheet.fact("toolkit", "no nvcc; programs that are already built can still be checked");
        return sheet.remedy("`warpgrind --fetch-nvcc SOURCE.cu` installs NVIDIA's own into your cache");
    };
    let Some((major, minor)) = toolchain.version else {
        return sheet.fact("toolkit", format!("{} does not run", toolchain.nvcc.display()));
    };
    sheet.fact("toolkit", format!("CUDA {major}.{minor}, {}", toolchain.nvcc.display()));
    if (major, minor) < (11, 8) {
        sheet.remedy(
            "to build sources, warpgrind needs CUDA 11.8 or later; --fetch-nvcc installs a newer nvcc into your cache",
        );
    }
    if which::which("g++").is_err() {
        sheet.remedy("nvcc needs g++, which is not on PATH");
    }
    if let Some((newest_major, newest_minor)) =
        driver.and_then(|driver| driver.cuda).filter(|&newest| newest < (major, minor))
    {
        sheet.fact(
            "mismatch",
            format!(
                "the driver supports only CUDA {newest_major}.{newest_minor}, so it cannot load this toolkit's PTX"
            ),
        );
        sheet.remedy("update the driver, or build with an older toolkit; --backend cpu works either way");
    }
}
