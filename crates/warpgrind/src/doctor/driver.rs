//! The driver and its GPUs, as nvidia-smi reports them.

use super::Sheet;
use crate::machine;
use std::process::Command;

pub struct Driver {
    version: String,
    /// The newest CUDA release that it supports.
    pub cuda: Option<(u32, u32)>,
    pub gpus: Vec<Gpu>,
}

pub struct Gpu {
    name: String,
    /// Such as 90 for sm_90.
    pub architecture: Option<u32>,
    memory: String,
    drives_a_display: bool,
}

/// nvidia-smi's output, or its complaint. `Err(None)` means that it is not installed.
fn nvidia_smi(arguments: &[&str]) -> Result<String, Option<String>> {
    let tool = which::which("nvidia-smi").or_else(|_| which::which("/usr/lib/wsl/lib/nvidia-smi")).map_err(|_| None)?;
    let output = Command::new(tool).args(arguments).output().map_err(|error| error.to_string())?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
    if output.status.success() {
        Ok(said)
    } else {
        Err(Some(said.lines().next().unwrap_or("nvidia-smi failed").to_owned()))
    }
}

impl Driver {
    pub fn query() -> Result<Driver, Option<String>> {
        let banner = nvidia_smi(&[])?;
        let query = |fields| nvidia_smi(&[&format!("--query-gpu={fields}"), "--format=csv,noheader"]);
        // Drivers before 510 do not know the compute capability.
        let fields = "driver_version,name,memory.total,display_active";
        let table = query(format!("{fields},compute_cap")).or_else(|_| query(fields.into()))?;
        let rows: Vec<Vec<&str>> =
            table.lines().map(|row| row.split(", ").collect()).filter(|row: &Vec<_>| row.len() >= 4).collect();
        let gpu = |row: &Vec<&str>| Gpu {
            name: row[1].into(),
            memory: row[2].into(),
            drives_a_display: row[3] == "Enabled",
            architecture: row
                .get(4)
                .and_then(|capability| toolchain::parse_version(capability))
                .map(|(major, minor)| major * 10 + minor),
        };
        Ok(Driver {
            version: rows.first().map_or("unknown", |row| row[0]).into(),
            cuda: banner.split_once("CUDA Version:").and_then(|(_, rest)| toolchain::parse_version(rest)),
            gpus: rows.iter().map(gpu).collect(),
        })
    }
}

pub fn describe(driver: &Result<Driver, Option<String>>, sheet: &mut Sheet) {
    let driver = match (driver, machine::driver_library()) {
        (Ok(driver), _) => driver,
        (Err(Some(complaint)), _) => {
            sheet.fact("driver", format!("broken: {complaint}"));
            return sheet.remedy(if complaint.contains("mismatch") {
                "the driver was updated while its kernel module was loaded; reboot"
            } else {
                "load or reinstall the driver; --backend cpu works without it"
            });
        }
        (Err(None), Some(library)) => {
            return sheet.fact("driver", format!("{}, but no nvidia-smi to ask", library.display()));
        }
        (Err(None), None) if machine::is_wsl() => {
            sheet.fact("driver", "none; the virtual GPU needs none");
            return sheet.remedy("to use a GPU under WSL, install NVIDIA's driver in Windows, not in Linux");
        }
        (Err(None), None) => return sheet.fact("driver", "none; the virtual GPU needs none"),
    };
    let newest = driver.cuda.map(|(major, minor)| format!(", for CUDA up to {major}.{minor}")).unwrap_or_default();
    sheet.fact("driver", format!("{}{newest}", driver.version));
    for (index, gpu) in driver.gpus.iter().enumerate() {
        let architecture = gpu.architecture.map(|number| format!(", sm_{number}")).unwrap_or_default();
        sheet.fact(&format!("GPU {index}"), format!("{}{architecture}, {}", gpu.name, gpu.memory));
        if machine::is_wsl() {
            sheet.fact("watchdog", "yes: under WSL, Windows resets a GPU that is busy for about 2 s (TDR)");
        } else if gpu.drives_a_display {
            sheet.fact("watchdog", "yes: it drives a display, so a kernel that runs for a few seconds may be killed");
        } else {
            sheet.fact("watchdog", "none: it drives no display");
            continue;
        }
        sheet.remedy("check long kernels with --backend cpu; `warpgrind explain watchdog` says how to raise the limit");
    }
}
