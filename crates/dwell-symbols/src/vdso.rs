//! The vDSO that the running kernel mapped into this process.

/// A copy of the image. /proc/self/mem would need no `unsafe`, but a binary with file
/// capabilities may not open it.
#[allow(unsafe_code)]
pub(crate) fn running() -> Option<Vec<u8>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps.lines().find(|line| line.split_ascii_whitespace().nth(5) == Some("[vdso]"))?;
    let (range, permissions) = line.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    let start = usize::from_str_radix(start, 16).ok()?;
    let length = usize::from_str_radix(end, 16).ok()?.checked_sub(start)?;
    let start = std::ptr::with_exposed_provenance::<u8>(start);
    // SAFETY: the kernel lists this range as readable, and keeps the vDSO mapped and unchanged
    // for the life of the process.
    permissions
        .starts_with('r')
        .then(|| unsafe { std::slice::from_raw_parts(start, length) }.to_vec())
}
