//! The ring module.
