//! The manual's examples do what it says.

use std::path::Path;
use std::process::Output;

use crate::{assert_fails, nodes, python};

/// The script bounds its own time.
async fn run_page(page: &Path) -> Output {
    let place = nodes(0).build();
    let mut script = python("../manual/run_page.py");
    script.arg(place.command(&[]).as_std().get_program()).arg(place.ip(0).to_string()).arg(page);
    script.output().await.unwrap()
}

#[tokio::test]
async fn every_pages_examples_run() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = std::fs::read_dir(root.join("docs")).unwrap().map(|it| it.unwrap().path());
    let pages = files.filter(|it| it.extension().is_some_and(|it| it == "md"));
    let mut failures = Vec::new();
    for page in pages.chain([root.join("README.md")]) {
        let output = run_page(&page).await;
        if !output.status.success() {
            println!("{}", String::from_utf8_lossy(&output.stdout));
            failures.push(String::from_utf8_lossy(&output.stderr).into_owned());
        }
    }
    assert!(failures.is_empty(), "{}", failures.concat());
}

#[tokio::test]
async fn a_wrong_example_is_caught() {
    let page = tempfile::NamedTempFile::new().unwrap();
    for (note, language, text, cause) in [
        ("", "sh", "geminga topics stats absent | cat", "status 1"),
        ("", "sh", "geminga tenants list   # prints: shop", "status 1"),
        ("", "sh", "geminga tenants list   # fails: public", "status 1"),
        ("", "python", "assert False", "status 1"),
        ("", "toml", "[listen]\nprot = 1", "status 2"),
        ("", "rust", "client.close()", "nothing checks"),
        ("<!-- keeps running, and prints: up -->", "sh", "echo down", "status 1"),
        ("<!-- not run: it needs a cluster -->", "sh", "geminga topics list --idel", "status 2"),
        ("<!-- not run: it builds -->", "sh", "make nothing", "status 2"),
        ("<!-- part of: examples/go/main.go -->", "go", "client.Shut()", "does not have this code"),
        ("<!-- skip -->", "sh", "true", "no known note"),
    ] {
        std::fs::write(&page, format!("{note}\n```{language}\n{text}\n```\n")).unwrap();
        assert_fails(run_page(page.path()).await, 1, cause);
    }
}
