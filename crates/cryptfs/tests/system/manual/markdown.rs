//! As much of Markdown as the project's pages use.

use std::fs;
use std::path::{Path, PathBuf};

/// A Markdown file.
#[derive(Default)]
pub struct Page {
    /// From the project's root.
    pub path: String,
    /// Those of its headings, as GitHub makes them.
    pub anchors: Vec<String>,
    pub blocks: Vec<Block>,
    /// The paragraphs outside the blocks, each on one line, with the numbers of their first lines.
    paragraphs: Vec<(usize, String)>,
}

/// A fenced block.
#[derive(Clone)]
pub struct Block {
    pub page: String,
    /// The anchor of the heading above it.
    pub section: String,
    /// The number of its first line within the fences.
    pub line: usize,
    pub language: String,
    pub text: String,
}

pub fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// Every Markdown file of the project.
pub fn pages() -> Vec<Page> {
    let (mut pages, mut folders) = (Vec::new(), vec![project()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            if name.starts_with('.')
                || ["target", "node_modules"].contains(&&*name)
                || path.join("CACHEDIR.TAG").exists()
            {
                continue;
            } else if entry.file_type().unwrap().is_dir() {
                folders.push(path);
            } else if name.ends_with(".md") {
                pages.push(Page::read(path.strip_prefix(project()).unwrap().to_str().unwrap()));
            }
        }
    }
    assert!(pages.iter().any(|page| page.path == "docs/recipes.md"), "the manual was not found");
    pages
}

impl Page {
    pub fn read(path: &str) -> Self {
        let text = fs::read_to_string(project().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
        Self::parse(path, &text)
    }

    pub fn parse(path: &str, text: &str) -> Self {
        let mut page = Self { path: path.into(), ..Self::default() };
        let mut lines = (1..).zip(text.lines());
        let mut in_paragraph = false;
        while let Some((number, line)) = lines.next() {
            let trimmed = line.trim_start();
            if let Some(fence) = ["```", "~~~"].into_iter().find(|fence| trimmed.starts_with(fence)) {
                let indent = &line[..line.len() - trimmed.len()];
                let inside = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != fence);
                page.blocks.push(Block {
                    page: path.into(),
                    section: page.anchors.last().cloned().unwrap_or_default(),
                    line: number + 1,
                    language: trimmed[3..].split_whitespace().next().unwrap_or_default().into(),
                    text: inside.flat_map(|line| [line.strip_prefix(indent).unwrap_or(line), "\n"]).collect(),
                });
                in_paragraph = false;
                continue;
            }
            if line.starts_with('#')
                && let Some(heading) = line.trim_start_matches('#').strip_prefix(' ')
            {
                page.add_anchor(heading);
            }
            match page.paragraphs.last_mut() {
                Some((_, paragraph)) if in_paragraph && !line.starts_with(['|', '-']) => {
                    paragraph.extend([" ", trimmed]);
                }
                _ => page.paragraphs.push((number, line.into())),
            }
            in_paragraph = !trimmed.is_empty();
        }
        page
    }

    fn add_anchor(&mut self, heading: &str) {
        let kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
        let plain: String = heading.trim().to_lowercase().replace(' ', "-").chars().filter(kept).collect();
        let mut candidates = [plain.clone()].into_iter().chain((1..).map(|count| format!("{plain}-{count}")));
        self.anchors.push(candidates.find(|it| !self.anchors.contains(it)).unwrap());
    }

    /// What stands between backticks, with its paragraph's line.
    pub fn code_spans(&self) -> impl Iterator<Item = (usize, &str)> {
        let spans = self.paragraphs.iter().map(|(line, text)| (*line, text.split('`').skip(1).step_by(2)));
        spans.flat_map(|(line, spans)| spans.map(move |span| (line, span)))
    }

    /// The targets of links and images, with their paragraphs' lines.
    pub fn links(&self) -> Vec<(usize, String)> {
        let mut links = Vec::new();
        for (line, text) in &self.paragraphs {
            let prose: String = text.split('`').step_by(2).collect();
            let targets = prose.split("](").skip(1).filter_map(|rest| rest.split([')', ' ']).next());
            links.extend(targets.map(|target| (*line, target.to_owned())));
        }
        links
    }
}

impl Block {
    pub fn is_shell(&self) -> bool {
        ["sh", "bash", "shell", "console", "shell-session"].contains(&self.language.as_str())
    }

    /// Whether it lies in `part`, which is a page, or a page and `#` and the anchor of a section.
    pub fn is_in(&self, part: &str) -> bool {
        match part.split_once('#') {
            Some((page, section)) => self.page == page && self.section == section,
            None => self.page == part,
        }
    }
}

#[test]
fn headings_blocks_and_links_are_told_apart() {
    let text = "# `A` b?\n[x](one) `[y](no)`\n[z](two#b)\n\n  ```sh\n  # c\n  [w](no)\n  ```\n## A b\n";
    let page = Page::parse("page", text);
    assert_eq!(page.anchors, ["a-b", "a-b-1"]);
    assert_eq!(page.links(), [(1, "one".into()), (1, "two#b".into())]);
    assert_eq!((page.blocks[0].line, page.blocks[0].text.as_str()), (6, "# c\n[w](no)\n"));
    assert!(page.blocks[0].is_shell() && page.blocks[0].is_in("page#a-b"));
}
