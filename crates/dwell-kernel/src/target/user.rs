//! User names.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::mem::MaybeUninit;

use super::Error;

/// The id of a user given by name or by number.
pub fn user_id(user: &str) -> Result<u32, Error> {
    look_up(user).or_else(|| user.parse().ok()).ok_or_else(|| Error::NoUser(user.to_owned()))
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
