//! Calls into the libfabric that loaded the provider, which is not linked against any.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::fmt::Display;
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::abi::*;
use crate::error::Code;

/// The provider's own structure, by which libfabric knows who is calling.
static PROVIDER: AtomicPtr<fi_provider> = AtomicPtr::new(null_mut());

/// More than any version's `fi_info`, or any of its attributes, takes.
const AMPLE_BYTES: usize = 1024;

/// # Safety
///
/// `provider` lives as long as the provider is loaded. This comes before any other call here.
pub unsafe fn set_provider(provider: *mut fi_provider) {
    PROVIDER.store(provider, Ordering::Relaxed);
}

/// The current version of one of libfabric's functions, unless a program has it linked in and hidden.
///
/// # Safety
///
/// `F` is that function's type.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: both names are strings, and the caller vouches for the type. A library that was loaded
    // privately is found only by its handle; a null handle is `RTLD_DEFAULT`.
    unsafe {
        let handle = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = NonNull::new(libc::dlsym(handle, name.as_ptr()));
        if !handle.is_null() {
            libc::dlclose(handle);
        }
        symbol.map(|symbol| std::mem::transmute_copy::<NonNull<c_void>, F>(&symbol))
    }
}

/// A zeroed `fi_info` with all its attributes, each as large as the loaded library expects.
pub fn allocate_info() -> Option<NonNull<fi_info>> {
    type Duplicate = unsafe extern "C" fn(*const fi_info) -> *mut fi_info;
    // SAFETY: that is `fi_dupinfo`, which takes null for a new structure. Without it, the blocks
    // come from C's heap as `fi_freeinfo` expects, and all zeros are a valid `fi_info`.
    unsafe {
        if let Some(duplicate) = function::<Duplicate>(c"fi_dupinfo") {
            return NonNull::new(duplicate(null()));
        }
        let blocks = [(); 6].map(|()| libc::calloc(1, AMPLE_BYTES));
        if blocks.iter().any(|block| block.is_null()) {
            blocks.into_iter().for_each(|block| libc::free(block));
            return None;
        }
        let info = &mut *blocks[0].cast::<fi_info>();
        (info.tx_attr, info.rx_attr) = (blocks[1].cast(), blocks[2].cast());
        (info.ep_attr, info.domain_attr) = (blocks[3].cast(), blocks[4].cast());
        info.fabric_attr = blocks[5].cast();
        Some(info.into())
    }
}

/// Says why a call fails in libfabric's log, which `FI_LOG_LEVEL=warn` shows, and returns `code`.
pub fn refuse(call: &CStr, reason: impl Display, code: Code) -> Code {
    type Enabled = unsafe extern "C" fn(*const fi_provider, u32, u32) -> i32;
    type Log =
        unsafe extern "C" fn(*const fi_provider, u32, u32, *const c_char, i32, *const c_char, ...);
    let provider = PROVIDER.load(Ordering::Relaxed);
    // SAFETY: the types are those of `fi_log.h`, and the format takes the one string that follows.
    unsafe {
        if let Some(enabled) = function::<Enabled>(c"fi_log_enabled")
            && enabled(provider, FI_LOG_WARN, FI_LOG_CORE) != 0
            && let Some(log) = function::<Log>(c"fi_log")
            && let Ok(text) = CString::new(reason.to_string())
        {
            log(
                provider,
                FI_LOG_WARN,
                FI_LOG_CORE,
                call.as_ptr(),
                0,
                c"%s\n".as_ptr(),
                text.as_ptr(),
            );
        }
    }
    code
}

/// Makes `fi_info -e` list a variable.
pub fn define_variable(name: &CStr, kind: u32, help: &CStr) {
    type Define =
        unsafe extern "C" fn(*const fi_provider, *const c_char, u32, *const c_char, ...) -> i32;
    // SAFETY: the type is that of `fi_prov.h`, and the format takes the one string that follows.
    unsafe {
        if let Some(define) = function::<Define>(c"fi_param_define") {
            define(
                PROVIDER.load(Ordering::Relaxed),
                name.as_ptr(),
                kind,
                c"%s".as_ptr(),
                help.as_ptr(),
            );
        }
    }
}
