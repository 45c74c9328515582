//! What an executable or a library holds, for Linux or Windows.

use anyhow::{Context, Result, ensure};
use findings::Settings;
use hardware::DeviceModel;
use object::{BinaryFormat, Object, ObjectKind, ObjectSection, ObjectSymbol};
use ptx::{Entry, EntryKind, FATBIN_MAGIC, Fatbin, KernelResources};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use toolchain::StaticRuntime;

pub const WSL_STEPS: &str = "run `wsl --install` in an administrator's PowerShell; then, in the Linux shell that it \
    opens, install g++ and warpgrind and run `warpgrind --fetch-nvcc SOURCE.cu` (your files are under /mnt/c)";

const SET_USER_OR_GROUP_ID: u32 = 0o6000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    /// The driver API, or no CUDA at all.
    None,
    Static,
    StaticStripped,
    /// With its major version.
    Shared(u32),
}

#[derive(Debug)]
pub struct Binary {
    pub for_windows: bool,
    pub is_fortran: bool,
    pub runtime: Runtime,
    /// The shared libraries that it names.
    pub libraries: Vec<String>,
    pub accepts_preload: bool,
    pub has_host_lines: bool,
    pub code: DeviceCode,
}

#[derive(Debug, Default)]
pub struct DeviceCode {
    /// Architectures, such as 90 for sm_90.
    pub cubins: BTreeSet<u32>,
    pub ptx: BTreeSet<u32>,
    /// Fatbins that hold kernels.
    pub modules: usize,
    pub modules_with_ptx: usize,
    pub modules_with_lines: usize,
    pub kernels: usize,
    pub newest_ptx_version: Option<(u32, u32)>,
    pub damage: Option<String>,
}

pub fn is_for_windows(path: &Path) -> bool {
    has_magic(path, *b"MZ")
}

pub fn is_script(path: &Path) -> bool {
    has_magic(path, *b"#!")
}

fn has_magic(path: &Path, wanted: [u8; 2]) -> bool {
    let mut magic = [0; 2];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == wanted
}

/// Whether the file is set-user-ID or set-group-ID, for which the loader ignores `LD_PRELOAD`.
pub fn changes_user(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & SET_USER_OR_GROUP_ID != 0)
}

impl Binary {
    /// Where a module has PTX for several architectures, this describes the one that the default model would run.
    pub fn read(path: &Path) -> Result<Binary> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a file");
        let bytes = fs::read(path)?;
        ensure!(!bytes.starts_with(b"#!"), "it is a script; name the program or library that holds the kernels");
        let file = object::File::parse(&*bytes).ok().context("it is no executable or library for Linux or Windows")?;
        let section = |names: &[&str]| names.iter().find_map(|name| file.section_by_name(name)?.data().ok());

        let (mut code, sm) = (DeviceCode::default(), architecture_of(&Settings::default()));
        for fatbin in fatbins(ptx_section(&file)) {
            if let Err(error) = fatbin.and_then(|fatbin| code.add_fatbin(&fatbin, sm)) {
                code.damage = Some(error.to_string());
            }
        }

        let libraries: Vec<String> = match section(&[".dynstr"]) {
            Some(strings) => {
                strings.split(|&byte| byte == 0).map(|name| String::from_utf8_lossy(name).into()).collect()
            }
            None => Vec::new(),
        };
        let shared =
            libraries.iter().find_map(|name| name.strip_prefix("libcudart.so.")?.split('.').next()?.parse().ok());
        let has_symbol = |wanted: &str| file.symbols().any(|symbol| symbol.name() == Ok(wanted));
        let runtime = match shared {
            Some(major) => Runtime::Shared(major),
            None if has_symbol("__cudaRegisterFatBinary") => Runtime::Static,
            None if section(&[".nvFatBinSegment"]).is_some() || StaticRuntime::in_file(&bytes).is_some() => {
                Runtime::StaticStripped
            }
            None => Runtime::None,
        };
        let is_dynamic = section(&[".interp"]).is_some() || file.kind() == ObjectKind::Dynamic && libraries.len() > 2;
        Ok(Binary {
            for_windows: file.format() == BinaryFormat::Pe,
            is_fortran: libraries.iter().any(|name| name.starts_with("libcudafor") || name.starts_with("libnvf")),
            runtime,
            accepts_preload: is_dynamic && !changes_user(path),
            has_host_lines: section(&[".debug_line"]).is_some(),
            libraries: libraries.into_iter().filter(|name| name.contains(".so")).collect(),
            code,
        })
    }

    pub fn has_device_code(&self) -> bool {
        self.code.modules > 0 || self.code.damage.is_some()
    }
}

/// A section is a row of fatbins with padding between them.
fn fatbins(mut rest: &[u8]) -> impl Iterator<Item = Result<Fatbin<'_>, ptx::ContainerError>> {
    std::iter::from_fn(move || {
        let fatbin = &rest[rest.windows(4).position(|word| word == FATBIN_MAGIC.to_le_bytes())?..];
        let size = ptx::image_size(|offset, length| fatbin.get(offset..offset + length).unwrap_or_default());
        rest = fatbin.get(size.unwrap_or(0).max(4)..).unwrap_or_default();
        Some(Fatbin::parse(fatbin))
    })
}

/// What ptxas gave each kernel of a binary, a fatbin or a cubin, for `sm` or else for the nearest architecture,
/// which then comes with it.
pub fn kernel_resources(path: &Path, sm: u32) -> Result<Vec<(KernelResources, Option<u32>)>> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a file");
    let bytes = fs::read(path)?;
    let file = object::File::parse(&*bytes).ok();
    let section = |names: &[&str]| names.iter().find_map(|name| file.as_ref()?.section_by_name(name)?.data().ok());
    let mut kernels = Vec::new();
    if section(&[".nv.info"]).is_some() {
        kernels.extend(ptx::Cubin::parse(&bytes)?.kernels()?.into_iter().map(|kernel| (kernel, None)));
    }
    let whole = (ptx::Image::detect(&bytes) == ptx::Image::Fatbin).then_some(&*bytes);
    let mut has_ptx = false;
    for fatbin in fatbins(whole.or(section(&[".nv_fatbin", ".nv_fatb", "__nv_relfatbin"])).unwrap_or_default()) {
        let fatbin = fatbin?;
        has_ptx |= fatbin.entries().iter().any(|entry| entry.kind == EntryKind::Ptx);
        let cubins = fatbin.entries().iter().filter(|entry| entry.kind == EntryKind::Cubin);
        if let Some(entry) = fatbin.best_cubin(sm).or(cubins.min_by_key(|entry| entry.sm.abs_diff(sm))) {
            let foreign = (!entry.runs_on(sm)).then_some(entry.sm);
            kernels.extend(ptx::Cubin::parse(&entry.contents()?)?.kernels()?.into_iter().map(|it| (it, foreign)));
        }
    }
    ensure!(
        !kernels.is_empty() || !has_ptx,
        "it has only PTX, where registers are not yet decided; build with -arch=sm_NN"
    );
    ensure!(!kernels.is_empty(), "it holds no machine code of kernels");
    kernels.sort_by(|a, b| a.0.name.cmp(&b.0.name));
    kernels.dedup();
    Ok(kernels)
}

fn architecture_of(settings: &Settings) -> u32 {
    DeviceModel::named(&settings.model).map_or(0, |model| model.architecture())
}

fn ptx_section<'a>(file: &object::File<'a>) -> &'a [u8] {
    // Windows cuts section names to eight bytes. With `-rdc=true` only the objects' own fatbins hold PTX.
    let names = ["__nv_relfatbin", "__nv_rel", ".nv_fatbin", ".nv_fatb"];
    names.iter().find_map(|name| file.section_by_name(name)?.data().ok()).unwrap_or_default()
}

/// Whether it was built with `-rdc=true`, so that its modules form one.
pub fn has_linked_device_code(file: &object::File) -> bool {
    file.section_by_name("__nv_relfatbin").is_some()
}

/// The PTX of each of a program's modules.
pub fn ptx_texts(path: &Path, settings: &Settings) -> Option<Vec<String>> {
    let sm = architecture_of(settings);
    let bytes = fs::read(path).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    Some(
        fatbins(ptx_section(&file))
            .flatten()
            .filter_map(|fatbin| fatbin.sources(sm, None).first()?.ptx().ok()?)
            .collect(),
    )
}

impl DeviceCode {
    fn add_fatbin(&mut self, fatbin: &Fatbin, sm: u32) -> Result<(), ptx::ContainerError> {
        let of_kind = |kind| fatbin.entries().iter().filter(move |entry: &&Entry| entry.kind == kind);
        let Some(&readable) = fatbin.sources(sm, None).first() else { return Ok(()) };
        let text = readable.ptx()?;
        let kernels = match &text {
            Some(text) => text.matches(".entry ").count(),
            None => ptx::Cubin::parse(&readable.contents()?)?.kernels()?.len(),
        };
        // nvcc adds an empty module when it links.
        if kernels == 0 {
            return Ok(());
        }
        self.modules += 1;
        self.kernels += kernels;
        self.cubins.extend(of_kind(EntryKind::Cubin).map(|entry| entry.sm));
        self.ptx.extend(of_kind(EntryKind::Ptx).map(|entry| entry.sm));
        if let Some(text) = text {
            self.modules_with_ptx += 1;
            self.modules_with_lines += usize::from(text.contains(".loc\t") || text.contains(".loc "));
            self.newest_ptx_version = self.newest_ptx_version.max(ptx::declared_version(&text));
        }
        Ok(())
    }
}
