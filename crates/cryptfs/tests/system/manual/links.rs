//! Links between the pages.

use std::path::Path;

use super::markdown::{Page, pages, project};

/// What is wrong with a link from `page`.
fn fault(page: &Page, link: &str, all: &[Page]) -> Option<&'static str> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let own = project().join(&page.path);
    let path = if file.is_empty() { own } else { own.parent().unwrap().join(file) };
    let Ok(path) = path.canonicalize() else { return Some("there is no such file") };
    let Ok(path) = path.strip_prefix(project().canonicalize().unwrap()) else {
        return Some("it leads out of the project");
    };
    let target = all.iter().find(|page| Path::new(&page.path) == path);
    let is_there = anchor.is_empty() || target.is_some_and(|page| page.anchors.iter().any(|it| it == anchor));
    (!is_there).then_some("there is no such heading")
}

#[test]
fn every_relative_link_resolves() {
    let (all, mut faults) = (pages(), Vec::new());
    for page in &all {
        for (line, link) in page.links().into_iter().filter(|(_, link)| !link.contains(':')) {
            faults.extend(fault(page, &link, &all).map(|why| format!("{}:{line}: {link}: {why}", page.path)));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
