//! User names.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::process::Command;

use super::Error;
use crate::name_service;

/// The id of a user given by name or by number.
pub fn user_id(user: &str) -> Result<u32, Error> {
    let id = match look_up(user).or_else(|| user.parse().ok()) {
        None if name_service::is_confined() => ask_getent(user)
            .map_err(|failure| Error::NoLocalUser { name: user.to_owned(), failure })?,
        id => id,
    };
    id.ok_or_else(|| Error::NoUser(user.to_owned()))
}

/// The machine's own program can use its plug-ins, such as those for LDAP.
fn ask_getent(name: &str) -> Result<Option<u32>, String> {
    const NOT_FOUND: i32 = 2;
    let answer = Command::new("getent").args(["passwd", "--", name]).output();
    let answer = answer.map_err(|cause| format!("cannot be run: {cause}"))?;
    let entry = String::from_utf8_lossy(&answer.stdout);
    match (answer.status.code(), entry.split(':').nth(2).and_then(|id| id.parse().ok())) {
        (Some(0), Some(id)) => Ok(Some(id)),
        (Some(NOT_FOUND), _) => Ok(None),
        _ => Err(format!("gave no answer ({})", answer.status)),
    }
}

fn look_up(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; 1 << 16];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is to a live local of the stated size, and `found` is either null or
    // points at `entry`, which the call has then filled.
    unsafe {
        let (entry, length) = (entry.as_mut_ptr(), strings.len());
        libc::getpwnam_r(name.as_ptr(), entry, strings.as_mut_ptr(), length, &mut found);
        found.as_ref().map(|entry| entry.pw_uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers() {
        assert_eq!(user_id("root").unwrap(), 0);
        assert_eq!(user_id("4321").unwrap(), 4321);
        assert_eq!(user_id("no one").unwrap_err().to_string(), "there is no user 'no one'");
    }
}
