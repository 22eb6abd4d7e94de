//! The ctf module.
