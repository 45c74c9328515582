//! The page of `--html`, as a browser builds it.

use crate::harness::*;
use crate::profile::{advised, profile};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::Command;

const MARKUP: &str = "\"'></td><img src=x><script>`<iframe>`";
/// These hold words of ours that the reader of a report insists on.
const FIXED_WORDS: &[&str] =
    &["backend", "kind", "severity", "status", "role", "route", "set", "access", "space", "device", "bound"];

fn built_by_chromium(page: &Path) -> String {
    let mut chromium = Command::new("timeout");
    chromium.args(["60", "chromium", "--headless", "--disable-gpu", "--no-first-run", "--dump-dom"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", page.with_extension("data").display()));
    finish(chromium.arg(page)).stdout
}

fn add_markup(value: &mut Value) {
    match value {
        Value::String(text) => text.push_str(MARKUP),
        Value::Array(items) => items.iter_mut().for_each(add_markup),
        Value::Object(fields) => {
            let is_free = |name: &str, value: &Value| !value.is_string() || !FIXED_WORDS.contains(&name);
            fields.iter_mut().filter(|(name, value)| is_free(name, value)).for_each(|(_, value)| add_markup(value));
        }
        _ => {}
    }
}

#[test]
fn the_page_has_its_pictures_and_keeps_all_text_as_text() {
    if !installed("chromium") {
        return;
    }
    let folder = scratch();
    let file = |name: &str| folder.path().join(name);
    profile(&build("cases/tile_overrun_hidden.cu", &[]).path, &file("overrun.json"), &[], &[]);
    profile(&advised().path, &file("conflict.json"), &[], &["unpadded"]);
    for name in ["overrun.json", "conflict.json"] {
        let mut report: Value = serde_json::from_slice(&fs::read(file(name)).unwrap()).unwrap();
        add_markup(&mut report);
        fs::write(file(name), report.to_string()).unwrap();
    }
    let words = ["report", "overrun.json", "conflict.json", "--html", "page.html"];
    assert_eq!(finish(warpgrind().current_dir(&folder).args(words)).code, 86);

    let page = built_by_chromium(&file("page.html"));
    assert_has(&page, &["smooth\"'&gt;&lt;/td&gt;", "advised.cu\"'&gt;&lt;/td&gt;", "<mark>tile[t + 2]</mark>"]);
    assert_has(&page, &["<title>thread (127, 0, 0)</title>", "--heat:1.00", "Roofline", "Occupancy by registers"]);
    assert_has(&page, &["class=\"by-launch\"", "FLOP/s forecast", "<p class=\"why\">Line 48 "]);
    assert_has(&page, &["<i class=\"upload\"", "title=\"transpose&lt;32, 0&gt;", "waits for the host"]);
    // 31 lanes wait for the first in one bank, in the picture of the advice and in that of the line.
    assert_eq!(page.matches("<rect class=\"late\"").count(), 2 * 31);
    // An attribute's value is written back with its brackets, so only what stands outside quotes can be an element.
    let outside_attributes = regex_lite::Regex::new("=\"[^\"]*\"").unwrap().replace_all(&page, "");
    for intruder in ["<img", "<script", "<iframe", "<link", "url("] {
        assert!(!outside_attributes.contains(intruder), "{intruder} is in the page");
    }
}
