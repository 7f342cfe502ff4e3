//! The interface to Linux-PAM: the entry points, and the calls into the library. All `unsafe` code is here.
//!
//! No entry point reports a failure. Nor does one report success where that could let somebody in, or
//! pass for a changed password.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use zeroize::Zeroizing;

use crate::options::ModuleOptions;
use crate::{ModuleCall, ModuleData};

const SUCCESS: c_int = 0;
const IGNORE: c_int = 25;
const SILENT: c_int = 0x8000;
const UPDATE_AUTHTOK: c_int = 0x2000;
const ERROR_MSG: c_int = 3;
const LOG_WARNING: c_int = 4;

const DATA_NAME: &CStr = c"pam_cryptfs";

/// The library's `pam_handle_t *`.
type PamHandle = *mut c_void;
type Cleanup = unsafe extern "C" fn(PamHandle, *mut c_void, c_int);

// By its full name, so that building needs the library but not its development package.
#[link(name = "libpam.so.0", kind = "dylib", modifiers = "+verbatim")]
unsafe extern "C" {
    fn pam_get_item(handle: PamHandle, item: c_int, value: *mut *const c_void) -> c_int;
    fn pam_get_data(handle: PamHandle, name: *const c_char, data: *mut *const c_void) -> c_int;
    fn pam_set_data(handle: PamHandle, name: *const c_char, data: *mut c_void, cleanup: Cleanup) -> c_int;
    fn pam_prompt(
        handle: PamHandle,
        style: c_int,
        answer: *mut *mut c_char,
        format: *const c_char,
        ...
    ) -> c_int;
    fn pam_syslog(handle: PamHandle, priority: c_int, format: *const c_char, ...);
}

/// The items that are strings, by the library's numbers.
#[derive(Clone, Copy)]
pub enum PamItem {
    Service = 1,
    User = 2,
    Password = 6,
    OldPassword = 7,
}

/// The host's transaction. One exists only during a call of an entry point, so its handle is valid.
pub struct Pam {
    handle: PamHandle,
    silent: bool,
}

impl Pam {
    /// A copy of an item, if it is set.
    pub fn text(&self, item: PamItem) -> Option<Zeroizing<Vec<u8>>> {
        let mut value = ptr::null();
        // SAFETY: the handle is valid, and each `PamItem` is null or a C string that stays until it is set again.
        unsafe {
            let is_set = pam_get_item(self.handle, item as c_int, &mut value) == SUCCESS && !value.is_null();
            is_set.then(|| Zeroizing::new(CStr::from_ptr(value.cast()).to_bytes().to_vec()))
        }
    }

    /// Replaces the module's data. The library drops it at the end of the transaction.
    pub fn set_data(&self, kept: ModuleData) {
        let data = Box::into_raw(Box::new(kept)).cast();
        // SAFETY: the handle is valid. The library takes the box, unless it fails.
        unsafe {
            if pam_set_data(self.handle, DATA_NAME.as_ptr(), data, discard) != SUCCESS {
                discard(self.handle, data, 0);
            }
        }
    }

    /// A copy of the module's data.
    pub fn data(&self) -> Option<ModuleData> {
        let mut data = ptr::null();
        // SAFETY: the handle is valid, and only `set_data` stores under this name. A failure leaves the null.
        unsafe {
            pam_get_data(self.handle, DATA_NAME.as_ptr(), &mut data);
            data.cast::<ModuleData>().as_ref().cloned()
        }
    }

    /// Shows a line to the person, unless the host wants silence.
    pub fn tell(&self, line: &str) {
        if let Some(line) = CString::new(line).ok().filter(|_| !self.silent) {
            // SAFETY: the handle is valid, the format takes one string, and this style has no answer.
            unsafe { pam_prompt(self.handle, ERROR_MSG, ptr::null_mut(), c"%s".as_ptr(), line.as_ptr()) };
        }
    }

    /// Writes a line to the system's log.
    pub fn log(&self, line: &str) {
        if let Ok(line) = CString::new(line) {
            // SAFETY: the handle is valid, and the format takes one string.
            unsafe { pam_syslog(self.handle, LOG_WARNING, c"%s".as_ptr(), line.as_ptr()) };
        }
    }
}

/// # Safety
/// `data` is a box that [`Pam::set_data`] made, and is not used again.
unsafe extern "C" fn discard(_: PamHandle, data: *mut c_void, _: c_int) {
    // SAFETY: as the caller promises.
    drop(unsafe { Box::from_raw(data.cast::<ModuleData>()) });
}

/// Defines an entry point that does `$work`, and gives `$result` whatever becomes of that.
macro_rules! entry_point {
    ($name:ident, $result:expr, $work:expr) => {
        /// # Safety
        /// `handle` is a transaction under way, and `words` points to `count` C strings.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            handle: PamHandle,
            flags: c_int,
            count: c_int,
            words: *const *const c_char,
        ) -> c_int {
            let work: fn(&ModuleCall, c_int) = $work;
            let _ = panic::catch_unwind(AssertUnwindSafe(|| {
                // SAFETY: as the caller promises.
                let word = |index| unsafe { CStr::from_ptr(*words.offset(index as isize)) };
                let pam = Pam { handle, silent: flags & SILENT != 0 };
                match ModuleOptions::parse(&Vec::from_iter((0..count).map(word))) {
                    Ok(options) => work(&ModuleCall { pam, options }, flags),
                    Err(line) => pam.log(&line),
                }
            }));
            $result
        }
    };
}

entry_point!(pam_sm_authenticate, IGNORE, |call, _| call.authenticate());
entry_point!(pam_sm_setcred, IGNORE, |_, _| ());
// A module that is listed for a job it lacks counts as having failed.
entry_point!(pam_sm_acct_mgmt, IGNORE, |_, _| ());
// A stack of which every module is ignored fails, and a session must not.
entry_point!(pam_sm_open_session, SUCCESS, |call, _| call.open_session());
entry_point!(pam_sm_close_session, SUCCESS, |call, _| call.close_session());
entry_point!(pam_sm_chauthtok, IGNORE, |call, flags| {
    if flags & UPDATE_AUTHTOK != 0 {
        call.change_password();
    }
});
