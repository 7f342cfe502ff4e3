//! The one message that depends on the machine that runs the tests.

/// `printed` without the warning, and its hint, that a new volume's storage may not survive a power cut.
///
/// Scratch folders may be on any file system. The tests of that warning make their own.
pub fn without_crash_warning(printed: &str) -> String {
    let (mut lines, mut kept) = (printed.split_inclusive('\n'), String::new());
    while let Some(line) = lines.next() {
        if line.starts_with("cryptfs: warning: the storage of ") && line.contains("so a power cut can") {
            lines.next();
        } else {
            kept.push_str(line);
        }
    }
    kept
}
