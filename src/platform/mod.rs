//! Android's services, and what stands in for them elsewhere.

pub mod advice;
#[cfg(any(soong, feature = "rsbinder"))]
pub mod binder;
#[cfg(any(soong, feature = "rsbinder"))]
pub mod diagnosis;
#[cfg(any(soong, feature = "rsbinder"))]
pub mod dropbox;
pub mod logging;
pub mod packages;
pub mod properties;
pub mod screen;

pub const ON_ANDROID: bool = cfg!(target_os = "android");
