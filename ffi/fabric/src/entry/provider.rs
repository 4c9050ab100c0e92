//! The provider's one exported symbol, and `fi_getinfo`.

use std::ffi::c_char;

use super::fabric;
use super::info::{Info, NAME};
use super::object::{optional_text, required, status};
use crate::abi::*;
use crate::error::Code;
use crate::{library, settings};

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

/// Mutable, because libfabric keeps notes in its `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    // The newest that a program may ask for. An older libfabric takes the provider all the same.
    fi_version: version(2, 6),
    context: [0; 4],
    name: NAME.as_ptr(),
    getinfo,
    fabric: fabric::open,
    cleanup: None,
};

#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    // SAFETY: it is static, and libfabric calls this function first.
    unsafe { library::set_provider(&raw mut PROVIDER) };
    for (name, kind, help) in settings::VARIABLES {
        library::define_variable(name, kind, help);
    }
    &raw mut PROVIDER
}

unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let (node, service, out) =
            (optional_text(node), optional_text(service), required(out.as_mut())?);
        let info = Info::fitting(hints, api_version)
            .and_then(|info| info.resolve(node.as_deref(), service.as_deref(), flags));
        *out = info
            .map_err(|reason| library::refuse(c"fi_getinfo", reason, Code(FI_ENODATA)))?
            .allocate()?;
        Ok(())
    })
}
