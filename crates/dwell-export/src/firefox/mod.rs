//! The firefox module.
