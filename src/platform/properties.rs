//! Android's system properties. Elsewhere there are none.

#[cfg(target_os = "android")]
pub fn get(name: &std::ffi::CStr) -> Option<String> {
    use std::ffi::{c_char, c_void, CStr};

    type Callback = extern "C" fn(*mut c_void, *const c_char, *const c_char, u32);
    extern "C" {
        fn __system_property_find(name: *const c_char) -> *const c_void;
        // Unlike __system_property_get, this reads long values such as the build's fingerprint.
        fn __system_property_read_callback(
            info: *const c_void,
            read: Callback,
            cookie: *mut c_void,
        );
    }
    extern "C" fn read(cookie: *mut c_void, _: *const c_char, value: *const c_char, _: u32) {
        // SAFETY: the cookie is the String below, and bionic passes a NUL-terminated value.
        unsafe { *cookie.cast::<String>() = CStr::from_ptr(value).to_string_lossy().into_owned() };
    }

    let mut value = String::new();
    // SAFETY: the name is NUL-terminated, and `read` has returned before `value` is used again.
    unsafe {
        let info = __system_property_find(name.as_ptr());
        if !info.is_null() {
            __system_property_read_callback(info, read, std::ptr::from_mut(&mut value).cast());
        }
    }
    Some(value).filter(|value| !value.is_empty())
}

#[cfg(not(target_os = "android"))]
pub fn get(_name: &std::ffi::CStr) -> Option<String> {
    None
}
