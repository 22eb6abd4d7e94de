//! The offcpu module.
