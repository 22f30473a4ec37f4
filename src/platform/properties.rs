//! Android's system properties. Elsewhere there are none.

use std::ffi::CStr;

/// An empty value is how Android unsets a property.
pub fn get(name: &CStr) -> Option<String> {
    read(name).filter(|value| !value.is_empty())
}

#[cfg(soong)]
#[allow(unused_imports)]
fn read(name: &CStr) -> Option<String> {
    // Later trees keep the module in `rustutils::android`. There the inner import hides this one.
    use rustutils as android;
    {
        use rustutils::*;
        android::system_properties::read(name.to_str().ok()?).ok()?
    }
}

#[cfg(all(not(soong), target_os = "android"))]
fn read(name: &CStr) -> Option<String> {
    use android_system_properties::AndroidSystemProperties as Properties;
    static PROPERTIES: std::sync::LazyLock<Properties> = std::sync::LazyLock::new(Properties::new);
    PROPERTIES.get_from_cstr(name)
}

#[cfg(all(not(soong), not(target_os = "android")))]
fn read(_name: &CStr) -> Option<String> {
    None
}
