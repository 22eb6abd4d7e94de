//! The pages of the manual, for the tests that keep them true.

use std::path::PathBuf;

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

/// The README and everything in `docs/`.
pub fn manual_pages() -> Vec<Page> {
    let top = crate::repository();
    let entries = [top.join("docs"), top].map(|directory| directory.read_dir().expect("pages"));
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| Page { text: std::fs::read_to_string(&path).expect("a page"), path }).collect()
}

impl Page {
    /// The contents of the code blocks in `language`, in order.
    pub fn blocks(&self, language: &str) -> Vec<&str> {
        let blocks = self.text.split("```").skip(1).step_by(2);
        blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
    }
}
