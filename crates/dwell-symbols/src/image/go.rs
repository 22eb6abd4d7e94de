//! What a Go binary's own table tells of it.

use std::sync::atomic::Ordering;

use super::Image;
use crate::go::{Function, Table};

impl Image {
    /// `None` also where the table cannot be read, which a warning then says.
    pub fn go_function(&self, address: u64) -> Option<Function<'_>> {
        self.go_table()?.function_at(address)
    }

    /// Without the table, this cannot tell a Go program's C functions from the rest.
    pub fn is_go_code(&self, address: u64) -> bool {
        match self.go_table() {
            Some(table) => table.function_at(address).is_some_and(|function| function.is_go()),
            None => self.main().is_some_and(|main| main.is_go),
        }
    }

    pub fn miss_goroutine(&self) {
        self.context.diagnostics.misses_goroutines.store(true, Ordering::Relaxed);
    }

    fn go_table(&self) -> Option<&Table> {
        self.go_table.get_or_init(|| self.load_go_table()).as_ref()
    }

    fn load_go_table(&self) -> Option<Table> {
        let main = self.main().filter(|main| main.is_go)?;
        let warn = |fault: String| {
            let path = self.path.display();
            // Symbols and DWARF tell as much.
            if !main.is_complete() {
                self.context.diagnostics.warn(format!(
                    "the Go table of {path} {fault}; build it without -s -w, or try a newer dwell"
                ));
            }
        };
        let table =
            Table::of(main).map_err(|why| warn(format!("{why}, so it is not used"))).ok()?;
        if !table.has_inlined_calls() {
            warn("does not lead to its inlined calls, so those are not shown".to_owned());
        }
        Some(table)
    }
}
