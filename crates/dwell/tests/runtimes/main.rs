//! The frames of languages, compared with what each runtime says of itself.

mod java;
mod python;
